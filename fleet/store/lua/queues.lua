-- Where a step is, and whose turn it is.
--
-- A step's phase goes blocked -> held (by max_parallel) -> queued -> sent -> leased -> parked, batched or done.
-- A broker queue is first in, first out, so it is given only WINDOW messages more than the workers have free slots
-- for. The rest stay `queued` here, where scopes take turns, and so do the runs of each scope.

local WINDOW = 16
-- Bounds what one caller must publish, since a message that takes seconds to appear looks lost.
local MOST_FREE_SLOTS = 256
local MOVING = {held = true, queued = true, sent = true, leased = true}

local messages, to_pump = {}, {}

local function queue_key(in_lane, role, part)
  return prefix .. ':lane:' .. in_lane .. ':queue:' .. role .. ':' .. part
end

local function roles_key(in_lane)
  return prefix .. ':lane:' .. in_lane .. ':roles'
end

local function member(run, step)
  return run.id .. '/' .. step.id
end

local function held_member(step)
  return string.format('%s/%09d/%s', step.role, step.order, step.id)
end

local function tally(state, step, change)
  local unclaimed = step.parent and state.unclaimed and state.unclaimed[step.parent]
  if unclaimed and MOVING[step.phase] and step.phase ~= 'leased' then state.unclaimed[step.parent] = unclaimed + change end
  if step.kind == 'chore' then
    if MOVING[step.phase] or step.phase == 'parked' then state.chores = state.chores + change end
  elseif MOVING[step.phase] then
    state.moving = state.moving + change
  elseif step.phase == 'parked' then
    state.parked = state.parked + change
  elseif step.phase == 'batched' then
    state.batched = (state.batched or 0) + change
    if state.batched == 0 then state.batched, state.batch_wait = nil, nil end
  end
end

local function leave(run, step, part)
  redis.call('ZREM', queue_key(run.state.lane, step.role, part), member(run, step))
end

local function move(run, step, phase)
  local state, from = run.state, step.phase
  if (from == 'queued' or from == 'sent') and phase ~= 'sent' then leave(run, step, 'waiting') end
  if from == 'sent' then
    leave(run, step, 'sent')
    if state.lane == lane then to_pump[step.role] = true end
  elseif from == 'leased' then
    leave(run, step, 'leases')
  elseif from == 'held' then
    redis.call('ZREM', key(run, 'held'), held_member(step))
    state.held[step.role] = state.held[step.role] > 1 and state.held[step.role] - 1 or nil
  end
  if step.slot and not MOVING[phase] then
    step.slot = nil
    state.slots = state.slots - 1
    state.busy[step.role] = state.busy[step.role] - 1
  end
  tally(state, step, -1)
  step.phase = phase
  tally(state, step, 1)
  touch(run, step)
end

local function set_status(run, step, status, text)
  if step.status == status then return end
  step.status = status
  touch(run, step)
  if step.kind == 'task' and not step.parent then
    local data = {role = step.role, worker = step.worker, attempt = step.attempts, cause = step.cause}
    emit(run, {type = 'task', task_id = step.id, status = status, text = text, data = data})
  end
end

-- A join is sent by releasing its last relay, once. After that its chord is spent, and it is sent directly.
local function send(run, step)
  move(run, step, 'sent')
  step.sent_at = now
  redis.call('ZADD', queue_key(lane, step.role, 'sent'), now_text, member(run, step))
  local relay = step.last_relay and {
    run_id = run.id, step = step.id, index = step.last_relay, join = redis.call('HGET', key(run, 'joins'), step.id),
  }
  messages[#messages + 1] = {run_id = run.id, step = step.id, role = step.role, relay = relay}
  step.by_relay, step.last_relay = step.last_relay and true, nil
end

-- `urgent` is for work that had its turn already.
local function enqueue(run, step, urgent)
  local state = run.state
  local function part(name) return queue_key(state.lane, step.role, name) end
  move(run, step, 'queued')
  redis.call('ZADD', part('waiting'), now_text, member(run, step))
  if state.roles[step.role] ~= state.lane then
    state.roles[step.role] = state.lane
    redis.call('SADD', roles_key(state.lane), step.role)
  end
  if state.lane == lane then
    if urgent or (redis.call('ZCARD', part('sent')) < WINDOW and redis.call('EXISTS', part('scopes')) == 0) then
      return send(run, step)
    end
    to_pump[step.role] = true
  end
  if redis.call('RPUSH', part('steps:' .. run.id), step.id) == 1
      and redis.call('RPUSH', part('runs:' .. state.scope), run.id) == 1 then
    redis.call('RPUSH', part('scopes'), state.scope)
  end
end

-- A lower bound, since it counts every role's running steps against the slots of this role's workers.
local function free_slots(role)
  local slots = tonumber(redis.call('HGET', prefix .. ':lane:' .. lane .. ':slots', role) or 0)
  for _, each in ipairs(slots > 0 and redis.call('SMEMBERS', roles_key(lane)) or {}) do
    slots = slots - redis.call('ZCARD', queue_key(lane, each, 'leases'))
  end
  return math.min(math.max(slots, 0), MOST_FREE_SLOTS)
end

local function pump(role)
  local function part(name) return queue_key(lane, role, name) end
  if redis.call('EXISTS', part('scopes')) == 0 then return end
  local room = WINDOW + free_slots(role) - redis.call('ZCARD', part('sent'))
  while room > 0 do
    local scope = redis.call('LPOP', part('scopes'))
    if not scope then return end
    local run_id = redis.call('LPOP', part('runs:' .. scope))
    local run = open_run(run_id)
    -- A run in a newer format keeps its steps in line, for a worker that can read them.
    local id = not (run and run.newer) and redis.call('LPOP', part('steps:' .. run_id))
    if not id then room = room - 1 end
    local has_more = redis.call('EXISTS', part('steps:' .. run_id)) == 1
    if has_more then redis.call('RPUSH', part('runs:' .. scope), run_id) end
    if has_more or redis.call('EXISTS', part('runs:' .. scope)) == 1 then redis.call('RPUSH', part('scopes'), scope) end
    -- A step that moved on while it was queued leaves its entry behind.
    local step = run and id and get_step(run, id)
    if step and step.phase == 'queued' and step.role == role and run.state.lane == lane then
      send(run, step)
      room = room - 1
    end
  end
end

local function leave_queues(run)
  local state = run.state
  for role in pairs(state.roles) do
    local function part(name) return queue_key(state.lane, role, name) end
    if redis.call('UNLINK', part('steps:' .. run.id)) == 1 then
      redis.call('LREM', part('runs:' .. state.scope), 0, run.id)
      if redis.call('EXISTS', part('runs:' .. state.scope)) == 0 then
        redis.call('LREM', part('scopes'), 0, state.scope)
      end
    end
  end
end

local function make_ready(run, step)
  local state = run.state
  step.ready_at = step.ready_at or now
  if not step.items then set_status(run, step, 'pending') end  -- a for_each task is running while its calls are
  if step.kind == 'merge' then state.stage = 'merging' end
  if step.kind ~= 'task' or state.max_parallel == 0 then return enqueue(run, step) end
  move(run, step, 'held')
  redis.call('ZADD', key(run, 'held'), 0, held_member(step))
  state.held[step.role] = (state.held[step.role] or 0) + 1
end

-- A free slot goes to the role that holds the fewest, so that a slow role cannot keep them all.
local function admit(run)
  local state = run.state
  while next(state.held) and (state.max_parallel == 0 or state.slots < state.max_parallel) do
    local role
    for candidate in pairs(state.held) do
      if not role or (state.busy[candidate] or 0) < (state.busy[role] or 0) then role = candidate end
    end
    local first = redis.call('ZRANGEBYLEX', key(run, 'held'), '[' .. role .. '/', '+', 'LIMIT', 0, 1)[1]
    local step = get_step(run, string.match(first, '^[^/]+/%d+/(.*)$'))
    step.slot = true
    state.slots = state.slots + 1
    state.busy[role] = (state.busy[role] or 0) + 1
    enqueue(run, step)
  end
end
