-- The items of a for_each task, and the calls that work on them.
--
-- The task's step runs twice. First it stores the items and `spread`s them: it becomes the body of a chord that has one
-- member for each call. Then, when the chord is complete, it sums up the table. A call is a step with a `parent`. It is
-- made only when its turn is near, and leaves `steps` when it ends, so no operation's cost grows with the items.
-- store/table.py describes what is stored.

local CALL, KEY_CHARS = 'fleet:item:', 20
-- The calls of one task that exist and have not been claimed.
local CALLS_AHEAD = 32
-- After this many calls in a row have met an endpoint that is down, or that refuses all, the rest are not tried.
local MOST_HOPELESS_CALLS = 50
local PROGRESS_MILLISECONDS = 1000
local INTERRUPTED = {cancelled = true, deadline = true, budget = true}

local function items_of(run, call)
  local fields = {}
  for index, position in ipairs(cjson.decode(call.positions)) do fields[index] = call.parent .. '/' .. position end
  return redis.call('HMGET', key(run, 'items'), unpack(fields))
end

local function report_progress(run, task)
  local items, state = task.items, run.state
  local left, worked = items.total - items.done - items.failed, items.done + items.failed - items.kept
  local goes_on = left > 0 and task.remaining > 0
  items.reported_at, items.held_by = now, nil
  items.seconds_left = goes_on and worked > 0 and math.ceil(left * (now - items.started_at) / worked / 1000) or nil
  if goes_on and items.waiting > 0.25 then
    items.held_by = 'quota'
  elseif goes_on and worked > 0 and (state.held[task.role] or 0) > 1 then
    items.held_by = 'max_parallel'
  end
  local usage = redis.call('HGET', key(run, 'usage'), 'total') or ''
  local cost = string.match(usage, '^%d+ %d+ %d+ (%d+) [1-9]%d* 0%f[%D]')  -- if known: see models/quota/usage.py
  local data = {
    total = items.total, done = items.done, failed = items.failed, left = left, cost_usd = cost and cost / 1e9,
    seconds_left = items.seconds_left, held_by = items.held_by,
  }
  emit(run, {type = 'items', task_id = task.id, data = data})
end

local function make_call(run, task)
  local items = task.items
  items.made = items.made + 1
  touch(run, task)
  local positions = redis.call('HGET', key(run, 'items'), task.id .. '/call/' .. items.made)
  local id = CALL .. task.id .. '/' .. string.match(positions, '%d+')
  local ended = redis.call('HGET', key(run, 'calls'), id)
  local old = ended and cjson.decode(ended)
  run.steps[id] = old or nil
  -- A call that was stopped from outside goes on from its recorded turns, if it has the very same items.
  local content = redis.sha1hex(items.salt .. table.concat(items_of(run, {parent = task.id, positions = positions})))
  local call = start_epoch(run, id, 'task', task.role, old and INTERRUPTED[old.cause] and old.content == content)
  call.parent, call.number, call.positions, call.content = task.id, items.made, positions, content
  call.single_try, call.publishes = task.single_try, task.publishes
  make_ready(run, call)
end

local function make_calls(run)
  local unclaimed = run.state.unclaimed or {}
  for id in pairs(unclaimed) do
    local task = get_step(run, id)
    local items = task and task.phase == 'blocked' and task.items
    while items and items.made < items.calls and unclaimed[id] < CALLS_AHEAD do make_call(run, task) end
    if not items or items.made == items.calls then unclaimed[id] = nil end
  end
end

-- The calls that exist still end as they will. The chord can never be complete, so the task is then sent directly.
local function make_no_more_calls(run, task, error)
  local items = task.items
  if items.made == items.calls then return end
  task.remaining, items.calls, items.stopped = task.remaining - (items.calls - items.made), items.made, error
  if task.chord_id then delete_chord(task.chord_id) end
  task.chord_id = nil
end

-- `answers` has a row of JSON for each item, in order. Without them, the outcome's error is that of each item.
local function end_call(run, call, outcome, answers)
  local task = get_step(run, call.parent)
  local items, stored, done = task.items, items_of(run, call), answers and answers.done or 0
  local fields = {}
  for index, item in ipairs(stored) do
    fields[#fields + 1] = items.salt .. string.sub(item, 1, KEY_CHARS)
    fields[#fields + 1] = answers and answers.rows[index] or cjson.encode({error = outcome.error})
  end
  redis.call('HSET', key(run, 'rows'), unpack(fields))
  items.done, items.failed = items.done + done, items.failed + #stored - done
  items.cause = outcome.cause or items.cause
  if call.unsafe and done < #stored and not INTERRUPTED[outcome.cause] then task.failed_unsafe = true end
  if answers then items.waiting = 0.8 * items.waiting + 0.2 * math.min(answers.waited / (now - call.started_at + 1), 1) end

  local hopeless = done == 0 and (outcome.cause == 'outage' or (outcome.cause == 'refused' and items.done == items.kept))
  items.hopeless = hopeless and items.hopeless + 1 or 0
  if outcome.cause == 'budget' or items.hopeless >= MOST_HOPELESS_CALLS then
    make_no_more_calls(run, task, outcome.error)
  end

  task.remaining = task.remaining - 1
  touch(run, task)
  if task.remaining == 0 or now - items.reported_at >= PROGRESS_MILLISECONDS then report_progress(run, task) end
  if task.remaining == 0 then
    task.last_relay = task.chord_id and call.number - 1
    make_ready(run, task)
  else
    count_relay(task, call.number - 1)
  end
end
