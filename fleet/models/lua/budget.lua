-- A run's budget. Costs are in billionths of a dollar.

local function cost_with(output)
  return call.input_cost < 0 and -1 or math.ceil(call.input_cost + output * call.output_price)
end

-- The largest output cap that fits beside what is already taken.
local function room_beside(tokens, cost)
  local room = math.huge
  if call.most_tokens then room = call.most_tokens - tokens - call.input end
  if call.most_cost then
    local left = call.most_cost - cost - call.input_cost
    if left < 0 then return -1 end
    if call.output_price > 0 then room = math.min(room, math.floor(left / call.output_price)) end
  end
  return room
end

-- The output cap that the call may have now, or nil and why not.
local function budget_allows(cap)
  if not (call.most_tokens or call.most_cost) then return cap end
  local held_tokens, held_cost, others = 0, 0, false
  for id, text in pairs(read_hash(call.keys.reservations)) do
    if id ~= call.id then
      local held = cjson.decode(text)
      if held.lapses < now or (call.step ~= '' and held.step == call.step and held.claim ~= call.claim) then
        charge_in_full(id, held)  -- its worker is gone
      else
        held_tokens, held_cost = held_tokens + held.input + held.output, held_cost + math.max(held.cost, 0)
        others = true
      end
    end
  end
  local spent = read_tally(call.keys.usage, 'total')
  local tokens, cost = spent[2] + spent[3], spent[4]
  if room_beside(tokens + held_tokens, cost + held_cost) >= cap then return cap end
  local room = room_beside(tokens, cost)
  if room < math.min(cap, call.least_output) then return nil, 'spent' end
  if others then return nil, 'budget' end
  return room
end

local function reserve(cap)
  redis.call('HSET', call.keys.reservations, call.id, cjson.encode({
    account = call.account, input = call.input, output = cap, cost = cost_with(cap),
    step = call.step, claim = call.claim, lapses = now + call.lifetime,
  }))
end
