-- Shared by every script: the arguments, Redis's clock, and the tallies that usage.py reads.

local call = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function read_hash(key)
  local flat, hash = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function read_tally(key, field)
  local tally = {}
  for number in string.gmatch(redis.call('HGET', key, field) or '0 0 0 0 0 0', '%d+') do
    tally[#tally + 1] = tonumber(number)
  end
  return tally
end

-- A cost below zero is unknown.
local function add_to(key, field, input, output, cost)
  local t = read_tally(key, field)
  local priced = cost >= 0 and 1 or 0
  local unpriced = (cost < 0 and input + output > 0) and 1 or 0
  redis.call('HSET', key, field, string.format('%.0f %.0f %.0f %.0f %.0f %.0f',
    t[1] + 1, t[2] + input, t[3] + output, t[4] + math.max(cost, 0), t[5] + priced, t[6] + unpriced))
end

local function charge(account, input, output, cost)
  add_to(call.keys.usage, 'total', input, output, cost)
  add_to(call.keys.usage, account.in_run, input, output, cost)
  add_to(account.scope_key, 'total', input, output, cost)
  add_to(call.keys.totals, account.in_totals, input, output, cost)
end

local function charge_in_full(id, held)
  redis.call('HDEL', call.keys.reservations, id)
  charge(held.account, held.input, held.output, held.cost)
end

local function run_exists()
  return call.keys.record and redis.call('EXISTS', call.keys.record) == 1
end
