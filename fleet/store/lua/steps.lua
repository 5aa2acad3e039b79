-- Claiming a step, recording its work, and ending it.

local MOST_SENT_INPUTS, MOST_SENT_BYTES = 8, 16000
local MOST_WARNINGS = 10

local function lease(run, step, milliseconds)
  if step.phase ~= 'leased' then move(run, step, 'leased') end
  redis.call('ZADD', queue_key(run.state.lane, step.role, 'leases'), now + milliseconds, member(run, step))
end

-- A claim holds until another replaces it, even past its lease. If the step still has the token that the claim
-- replaced, Redis has lost the claim in a restart, and it is made again.
local function claimed_step(run, claim)
  local step = run and not run.newer and get_step(run, claim.step)
  if not step or not MOVING[step.phase] or step.phase == 'held' then return nil end
  if step.token ~= claim.token and step.token ~= claim.replaces then return nil end
  if step.token ~= claim.token or step.phase ~= 'leased' then
    step.token, step.lost, step.started_at = claim.token, nil, step.started_at or now
    touch(run, step)
    set_status(run, step, 'running')
    lease(run, step, claim.lease)
  end
  return step
end

local function with_claim(act)
  return function(run)
    local step = claimed_step(run, args.claim)
    if not step then return nil, 'revoked' end
    return act(run, step)
  end
end

local function give_up_claim(step)
  step.token = step.token .. '.'
end

-- A few short inputs go along with the claim, which saves the worker a round trip.
local function short_inputs(run, spec)
  local ids, inputs = #spec <= MOST_SENT_BYTES and (cjson.decode(spec).depends_on or {}), {}
  if not ids or #ids > MOST_SENT_INPUTS then return nil end
  if #ids == 0 then return inputs end
  for _, id in ipairs(ids) do
    if redis.call('HSTRLEN', key(run, 'outputs'), id) > MOST_SENT_BYTES then return nil end
  end
  local function stored(part) return redis.call('HMGET', key(run, part), unpack(ids)) end
  local specs, steps, outputs = stored('specs'), stored('steps'), stored('outputs')
  for n = 1, #ids do inputs[n] = {spec = specs[n] or nil, step = steps[n] or nil, output = outputs[n] or nil} end
  return inputs
end

function operations.claim(run)
  local step = get_step(run, args.step)
  if not step or step.role ~= args.role or run.state.lane ~= lane then return false end
  if step.token ~= args.token then  -- otherwise the answer to this very claim was lost
    if step.phase ~= 'sent' then return false end
    redis.call('ZADD', prefix .. ':lane:' .. lane .. ':reached', 'GT', step.sent_at, step.role)
    if step.lost then
      step.takeovers = (step.takeovers or 0) + 1
      step.stalls = (step.stalls or 0) + 1
      step.crashes = (step.crashes or 0) + (step.sheltered and 0 or 1)
      count('takeovers|' .. step.role)
      local text = args.worker .. ' took over from ' .. step.worker
      emit(run, {type = 'takeover', task_id = step.parent or step.id, text = text, data = {worker = args.worker}})
    end
    step.taken_over, step.sheltered = step.lost, (step.crashes or 0) >= args.suspect_after or nil
    step.replaced, step.token, step.worker, step.lost = step.token, args.token, args.worker, nil
    step.started_at, step.attempts = step.started_at or now, math.max(step.attempts, 1)
    set_status(run, step, step.attempts > 1 and 'retrying' or 'running')
    lease(run, step, args.lease)
  end
  for number = step.first_entry, step.entries do
    attached[#attached + 1] = redis.call('HGET', key(run, 'journal'), step.id .. '/' .. number)
  end
  local spec = step.kind == 'task' and redis.call('HGET', key(run, 'specs'), step.id) or nil
  return {
    step = step,
    run = run.state,
    request = redis.call('HGET', key(run, 'record'), 'request'),
    spec = spec,
    inputs = spec and short_inputs(run, spec),
    format = run.format,
    has_files = spec and redis.call('EXISTS', key(run, 'files')) == 1,
    layout = step.parent and redis.call('HGET', key(run, 'items'), step.parent .. '/layout'),
    items = step.parent and items_of(run, step),
  }
end

-- Returns the tokens of the claims that no longer hold.
function operations.renew()
  local revoked = {}
  for _, claim in ipairs(args.claims) do
    local run = open_run(claim.run_id)
    local step = claimed_step(run, claim)
    if step then lease(run, step, claim.lease) else revoked[#revoked + 1] = claim.token end
  end
  return revoked
end

operations.record = with_claim(function(run, step)
  if step.last_record == args.id then return step.last_number end  -- the answer to this very write was lost
  append_to_journal(run, step, args.entry)
  lease(run, step, args.claim.lease)  -- after a freeze, the next renewal may come too late
  step.last_record, step.last_number = args.id, step.entries
  step.crashes, step.stalls, step.sheltered, step.unsafe = nil, nil, nil, step.unsafe or (args.unsafe and true)
  if args.unsafe then  -- who last made each unsafe call: see engine/effects.py
    local made = {step = step.id, first_entry = step.first_entry, key = args.unsafe.key}
    redis.call('HSET', key(run, 'journal'), 'fleet:effect/' .. args.unsafe.call, cjson.encode(made))
  end
  if args.unsafe and step.parent then
    local task = get_step(run, step.parent)
    task.unsafe = true
    touch(run, task)
  end
  if args.event then emit(run, args.event) end
  return step.entries
end)

operations.emit = with_claim(function(run)
  emit(run, args.event)
end)

operations.begin_attempt = with_claim(function(run, step)
  if args.number <= step.attempts then return end
  step.attempts = args.number
  touch(run, step)
  count('retries|' .. step.role)
  set_status(run, step, 'retrying')
end)

operations.shelter = with_claim(function(run, step)
  step.sheltered = args.sheltered or nil
  touch(run, step)
end)

operations.publish_finding = with_claim(function(run, step)
  local finding = {task_id = step.parent or step.id, text = args.text, number = redis.call('HLEN', key(run, 'findings')) + 1}
  if redis.call('HSETNX', key(run, 'findings'), step.id .. '/' .. args.name, cjson.encode(finding)) == 1 then
    emit(run, {type = 'finding', task_id = finding.task_id, text = args.text})
  end
end)

operations.take_replan = with_claim(function(run, step)
  if not step.replans and run.state.replans < args.most then
    step.replans, run.state.replans = true, run.state.replans + 1
    touch(run, step)
  end
  return step.replans or false
end)

-- Room in max_tasks for follow-up tasks. Returns true, or else how much room is left.
operations.reserve_tasks = with_claim(function(run, step)
  local state, name, journal = run.state, redis.sha1hex(args.name), step.first_entry .. '/'
  local holder = journal .. redis.sha1hex(args.content or '')
  step.proposed = step.proposed or {}
  -- The same ids take over the room that they had before a resume, but not that of another proposal since.
  while step.proposed[name] ~= holder and string.sub(step.proposed[name] or '', 1, #journal) == journal do
    name = redis.sha1hex(name)
  end
  if not step.proposed[name] then
    if args.most > 0 and state.made + args.count > args.most then return math.max(args.most - state.made, 0) end
    state.made = state.made + args.count
  end
  step.proposed[name] = holder
  touch(run, step)
  return true
end)

operations.hand_over = with_claim(function(run, step)
  give_up_claim(step)
  local why = args.gives_way and 'it gave its slot to another scope' or 'handed over by a worker that is stopping'
  set_status(run, step, 'pending', why)
  enqueue(run, step, not args.gives_way)
end)

operations.warn = with_claim(function(run)
  local warnings = run.state.warnings or {}
  for _, known in ipairs(warnings) do
    if known == args.text then return end
  end
  warnings[math.min(#warnings + 1, MOST_WARNINGS)] = args.text
  run.state.warnings, run.changed = warnings, true
end)

operations.finish = with_claim(function(run, step)
  if args.change then
    if is_stale(run, args.change) then return nil, 'stale' end
    apply_change(run, args.change, args.outcome.status == 'succeeded' and step.proposed and step.id)
  end
  local reply = args.reply
  if reply and not reply.number then
    append_to_journal(run, step, reply.entry)
    emit(run, reply.event)
  elseif reply and reply.entries == step.entries then  -- if Redis has lost entries, that number may be another's
    redis.call('HSET', key(run, 'journal'), step.id .. '/' .. reply.number, raw(reply.entry))
  end
  replace_waits(run, step, nil)
  record_outcome(run, step, args.outcome)
  if step.parent then
    end_call(run, step, args.outcome, args.answers)
  elseif step.kind == 'task' then
    propagate(run, step)
  end
  if args.remember then start_chore(run, REMEMBER .. step.id) end
  if args.request then redis.call('HSET', key(run, 'record'), 'request', args.request) end
  if args.report then redis.call('HSET', key(run, 'record'), 'report', args.report) end
  if args.run_status then end_run(run, args.run_status, args.outcome.error) end
end)

-- The merge gives way to tasks that get one more try, and waits for them again.
operations.second_chance = with_claim(function(run, step)
  if is_stale(run, args.change) then return nil, 'stale' end
  if run.state.out_of_time then  -- since the merge read the run, so it starts over and finds that out
    give_up_claim(step)
    return enqueue(run, step, true)
  end
  run.state.had_second_chance = true
  apply_change(run, args.change)
end)

-- A join's last relay is about to be counted. Returns whether its chord is still the one that the step waits on.
function operations.pass_relay(run)
  local step = get_step(run, args.step)
  if not step or step.phase ~= 'sent' or step.chord_id ~= args.chord_id then return false end
  step.sent_at = now
  touch(run, step)
  redis.call('ZADD', queue_key(lane, step.role, 'sent'), now_text, member(run, step))
  return true
end

-- The change starts the claimed step afresh, behind a task that must run again first.
operations.start_over = with_claim(function(run)
  if is_stale(run, args.change) then return nil, 'stale' end
  apply_change(run, args.change)
end)
