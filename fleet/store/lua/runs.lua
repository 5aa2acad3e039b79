-- Starting, ending, resuming and deleting runs.

local function start_deadline(run, seconds)
  if seconds > 0 then redis.call('ZADD', TIMERS, now + seconds * 1000, 'deadline/' .. run.id .. '/') end
end

local function drop_wait(run, id)
  redis.call('HDEL', key(run, 'waits'), id)
  redis.call('ZREM', TIMERS, 'wait/' .. run.id .. '/' .. id)
end

local function drop_waits(run)
  for _, id in ipairs(redis.call('HKEYS', key(run, 'waits'))) do drop_wait(run, id) end
end

-- A step that has moved on no longer waits for what it asked before. `asked` is a set of wait ids.
local function replace_waits(run, step, asked)
  for id in pairs(step.asked or {}) do
    if not (asked and asked[id]) then drop_wait(run, id) end
  end
  step.asked = asked
end

local function start_chore(run, id)
  make_ready(run, start_epoch(run, id, 'chore', 'merger'))
end

local function has_batch_work(run)
  return redis.call('EXISTS', key(run, 'batches'), key(run, 'batch_queue'), key(run, 'batch_waiters')) > 0
end

-- Start the chore of batches.lua. With `soon`, cut short its rest.
local function tend_batches(run, soon)
  local chore = get_step(run, BATCHES)
  if not chore or chore.phase == 'done' then return start_chore(run, BATCHES) end
  if soon and chore.phase == 'parked' then redis.call('ZADD', TIMERS, 'LT', now, 'chore/' .. run.id .. '/' .. BATCHES) end
end

local function end_run(run, status, error)
  local state = run.state
  state.stage, state.error, state.ended_at = status, error, now
  run.changed = true
  delete_chords(run)
  drop_waits(run)
  if status == 'succeeded' and not has_batch_work(run) then redis.call('UNLINK', key(run, 'batch_lines')) end
  redis.call('ZREM', TIMERS, 'deadline/' .. run.id .. '/')
  if state.retention_days > 0 then
    redis.call('ZADD', TIMERS, now + state.retention_days * 86400000, 'retention/' .. run.id .. '/')
  end
  count('runs|' .. status)
  if state.notifies then start_chore(run, NOTIFY) end
end

local function stop_steps(run, error, cause, spare_chores)
  for _, step in ipairs(all_steps(run)) do
    if step.phase ~= 'done' and step.id ~= NOTIFY and step.id ~= BATCHES and not (spare_chores and step.kind == 'chore') then
      revoke(run, step)
      record_outcome(run, step, {status = 'cancelled', error = error, cause = cause})
    end
  end
  run.state.stops, run.changed = (run.state.stops or 0) + 1, true
  if has_batch_work(run) then tend_batches(run, true) end
end

local function meet_deadline(run)
  local stage, error = run.state.stage, "the run's deadline passed"
  run.state.out_of_time, run.changed = true, true
  if stage ~= 'planning' and stage ~= 'running' then return end
  stop_steps(run, error, 'deadline', true)
  if stage == 'planning' then return end_run(run, 'failed', error .. ' before it had a plan') end
  drop_waits(run)
  make_ready(run, start_epoch(run, MERGE, 'merge', 'merger'))
end

function operations.create(run)
  if run then return {created = false, fingerprint = run.state.fingerprint, uid = run.state.uid} end
  local state = args.state
  state.number, state.created_at, state.lane = redis.call('INCR', prefix .. ':run-number'), now, lane
  state.stage, state.held, state.busy, state.roles = 'planning', {}, {}, {}
  for _, counter in ipairs({'revision', 'plan_version', 'steps', 'made', 'replans', 'slots', 'moving', 'parked', 'chores'}) do
    state[counter] = 0
  end
  run = hold_open(args.run_id, state, FORMAT)
  run.is_new, args.fields.format = true, FORMAT
  set_fields(run, 'record', args.fields)
  index_run(run, 'all', true)
  start_deadline(run, args.seconds)
  if args.change then apply_change(run, args.change) else make_ready(run, start_epoch(run, PLAN, 'plan', 'planner')) end
  return {created = true}
end

function operations.cancel(run)
  if run.state.ended_at then return false end
  write_even_if_full()
  stop_steps(run, 'the run was cancelled', 'cancelled')
  end_run(run, 'cancelled')
  return true
end

function operations.resume(run)
  local state = run.state
  if state.condemned then return nil, 'missing' end
  if not state.ended_at or (args.change and is_stale(run, args.change)) then return nil, 'stale' end
  redis.call('HSET', key(run, 'record'), 'request', args.request)
  redis.call('HDEL', key(run, 'record'), 'stopped_models', 'waiting')  -- see models/quota/lua/
  local report = redis.call('HGET', key(run, 'record'), 'report')
  if report then
    keep_in_history(run, {kind = 'report', status = state.status, report = cjson.decode(report).text})
    redis.call('HDEL', key(run, 'record'), 'report')
  end
  state.ended_at, state.error, state.out_of_time, state.had_second_chance = nil, nil, nil, nil
  state.max_parallel, state.retention_days = args.max_parallel, args.retention_days
  redis.call('ZREM', TIMERS, 'retention/' .. run.id .. '/')
  start_deadline(run, args.seconds)
  if args.change then return apply_change(run, args.change) end
  state.stage = 'planning'
  make_ready(run, start_epoch(run, PLAN, 'plan', 'planner', args.keep_planning))
end

-- Bring a run into the caller's lane, once its own has no worker.
function operations.adopt(run)
  local stranded = {}
  for _, step in ipairs(all_steps(run)) do
    if MOVING[step.phase] then
      revoke(run, step)
      move(run, step, 'blocked')
      stranded[#stranded + 1] = step
    end
  end
  leave_queues(run)
  run.state.lane, run.changed = lane, true
  for _, step in ipairs(stranded) do
    step.last_relay = nil
    make_ready(run, step)
  end
end

-- The first half of deleting. From here on nobody resumes the run, so its files and its memory can go.
function operations.condemn(run)
  if not run.state.ended_at then return nil, 'unfinished' end
  -- Only the record knows what to cancel and delete at the provider. A private worker that has gone never will.
  if has_batch_work(run) and (run.state.lane == '' or run.state.lane == lane) then return nil, 'batches' end
  write_even_if_full()
  run.state.condemned, run.changed = true, true
end

function operations.delete(run)
  if not run.state.condemned then return nil, 'unfinished' end
  redis.call('ZREM', TIMERS, 'retention/' .. run.id .. '/')  -- first, for a full Redis
  leave_queues(run)
  if run.state.chores > 0 then
    for _, step in ipairs(all_steps(run)) do
      revoke(run, step)
      move(run, step, 'done')
    end
  end
  delete_chords(run)
  index_run(run, 'all', false)
  index_run(run, run.state.status, false)
  for _, part in ipairs(args.parts) do redis.call('UNLINK', key(run, part)) end
  opened[run.id] = nil
end
