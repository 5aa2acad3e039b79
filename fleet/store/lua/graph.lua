-- Wiring steps to their dependencies, and what follows when one ends.

local CHORD_KEYS = {'.s', '.j', '.t', '.d', '.c'}
local SECONDS_BUCKETS = {0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600}

local function chord_key(chord_id, suffix)
  return prefix .. ':chord:' .. chord_id .. suffix
end

-- All but a chord's last relay are counted here, as Celery's backend stores a member: see engine/celery/chords.py.
local function count_relay(step, index)
  if not step.chord_id then return end
  redis.call('ZADD', chord_key(step.chord_id, '.j'), index, '[1, "' .. index .. '", "SUCCESS", null]')
end

local function delete_chord(chord_id)
  local names = {}
  for index, suffix in ipairs(CHORD_KEYS) do names[index] = chord_key(chord_id, suffix) end
  redis.call('DEL', unpack(names))
end

local function delete_chords(run)
  for _, chord_id in ipairs(redis.call('SMEMBERS', key(run, 'chords'))) do delete_chord(chord_id) end
end

-- Whoever holds a claim on this step learns of it within a moment: see `renew`.
local function revoke(run, step)
  if step.phase == 'leased' then redis.call('INCR', prefix .. ':revocations') end
  step.token = run.state.uid .. '.' .. run.state.revision
end

-- A new step, or a new epoch of an old one. Its earlier journal stays readable.
local function start_epoch(run, id, kind, role, keep_journal)
  local state, old = run.state, get_step(run, id)
  local step = {
    id = id, kind = kind, role = role, phase = 'blocked', epoch = 1, attempts = 0, entries = 0, first_entry = 1,
  }
  if old then
    revoke(run, old)
    move(run, old, 'blocked')
    step.order, step.epoch, step.entries = old.order, old.epoch + 1, old.entries
    step.first_entry = keep_journal and old.first_entry or old.entries + 1
    step.journal_epoch = step.epoch
    if keep_journal then step.journal_epoch = old.journal_epoch end
    step.proposed, step.proposer = old.proposed, old.proposer  -- so that follow-ups proposed again are not doubled
    if keep_journal then step.attempts, step.unsafe, step.replans = old.attempts, old.unsafe, old.replans end
    -- A for_each task keeps its answers, and so what it did to get them.
    step.restarts, step.approved_items = old.restarts, old.items and old.items.total or old.approved_items
    if step.approved_items then step.unsafe, step.failed_unsafe = old.unsafe, old.failed_unsafe end
    if kind == 'task' and old.ended_at and not old.parent then
      local output = redis.call('HGET', key(run, 'outputs'), id) or nil
      keep_in_history(run, {kind = 'outcome', task_id = id, status = old.status, output = output, error = old.error})
      redis.call('HDEL', key(run, 'outputs'), id)
    end
    if old.chord_id then delete_chord(old.chord_id) end
  else
    state.steps = state.steps + 1
    step.order = state.steps
  end
  revoke(run, step)
  run.steps[id] = step
  touch(run, step)
  return step
end

local function record_outcome(run, step, outcome)
  move(run, step, 'done')
  step.ended_at, step.error, step.cause, step.details = now, outcome.error, outcome.cause, outcome.details
  step.items = outcome.items or step.items
  if outcome.output then redis.call('HSET', key(run, 'outputs'), step.id, outcome.output) end
  set_status(run, step, outcome.status, outcome.error)
  if step.kind ~= 'task' or outcome.reused then return end
  count('outcomes|' .. step.role .. '|' .. outcome.status)
  if step.started_at then
    local bound = '+Inf'
    for _, seconds in ipairs(SECONDS_BUCKETS) do
      if now - step.started_at <= seconds * 1000 then bound = seconds break end
    end
    count('durations|' .. step.role .. '|' .. bound)
    count('milliseconds|' .. step.role, now - step.started_at)
  end
end

-- All its dependencies have ended. Returns whether the step is skipped.
local function unblock(run, step)
  local lacking = step.missing or step.unneeded
  if step.kind == 'task' and lacking and (step.needs_all or not step.has_input) then
    local error = 'it needs task ' .. lacking .. (step.missing and ', which did not succeed' or ', which was not needed')
    record_outcome(run, step, {status = 'skipped', error = error, cause = step.missing and 'dependency' or 'condition'})
    return true
  end
  make_ready(run, step)
end

-- One dependency has ended. The last relay of a join is held until the join may be sent.
local function arrive(run, step, index, dependency)
  step.remaining = step.remaining - 1
  if dependency.status == 'succeeded' then
    step.has_input = true
  elseif dependency.cause == 'condition' then
    step.unneeded = step.unneeded or dependency.id
  else
    step.missing = step.missing or dependency.id
  end
  touch(run, step)
  if step.remaining > 0 then
    count_relay(step, index)
    return false
  end
  step.last_relay = step.chord_id and index
  return unblock(run, step)
end

local function propagate(run, first)
  local ended = {first}
  while #ended > 0 do
    local dependency = table.remove(ended)
    for _, edge in ipairs(edges_from(run, dependency.id)) do
      local step = get_step(run, edge[1])
      if step and step.phase == 'blocked' and step.wired == edge[3] and arrive(run, step, edge[2], dependency) then
        ended[#ended + 1] = step
      end
    end
  end
end

-- Makes the step the body of a chord, if it waits for more than one other.
local function join(run, step, wiring, members)
  step.remaining, step.chord_id = members, wiring.chord_id
  if wiring.chord_id then
    redis.call('HSET', key(run, 'joins'), step.id, wiring.join)
    redis.call('SADD', key(run, 'chords'), wiring.chord_id)
    redis.call('SET', chord_key(wiring.chord_id, '.s'), members)
  end
end

local function wire(run, step, wiring)
  step.wired, step.needs_all, step.status = run.state.plan_version, wiring.needs_all, 'waiting_dependency'
  join(run, step, wiring, #wiring.depends_on)
  if step.remaining == 0 then return make_ready(run, step) end
  for position, id in ipairs(wiring.depends_on) do
    local dependency = get_step(run, id)
    if dependency.phase ~= 'done' then
      table.insert(edges_from(run, id), {step.id, position - 1, step.wired})
      run.changed_edges[id] = run.edges[id]
    elseif arrive(run, step, position - 1, dependency) then
      propagate(run, step)
    end
  end
end

-- A change was worked out from a reading of the plan. It is stale if the plan has moved since.
local function is_stale(run, change)
  if change.version ~= run.state.plan_version then return true end
  for _, id in ipairs(change.unstarted) do
    local step = get_step(run, id)
    if step.started_at or step.phase == 'done' then return true end
  end
  return false
end

-- `by` is the id of the step that commits the change with its outcome, if it has proposed tasks.
local function apply_change(run, change, by)
  local state = run.state
  state.plan_version, state.stage = state.plan_version + 1, 'running'
  state.made = state.made + change.made
  state.report_task = change.report_task
  for _, id in ipairs(change.remove) do
    start_epoch(run, id, 'task', get_step(run, id).role)
    run.steps[id], run.changed_steps[id] = nil, nil
    for _, part in ipairs({'steps', 'specs', 'joins'}) do redis.call('HDEL', key(run, part), id) end
  end
  local specs = {}
  for _, task in ipairs(change.tasks) do
    local step = start_epoch(run, task.id, 'task', task.role, task.keep_journal)
    step.single_try, step.proposer = task.single_try, step.proposer or task.proposer or (step.epoch == 1 and by or nil)
    if task.restart then step.restarts = (step.restarts or 0) + 1 end
    specs[task.id] = task.spec
    if task.outcome then record_outcome(run, step, task.outcome) end
  end
  set_fields(run, 'specs', specs)
  for flag, ids in pairs({publishes = change.publishers, is_code = change.code_sources}) do
    for _, id in ipairs(ids) do
      get_step(run, id)[flag] = true
      touch(run, get_step(run, id))
    end
  end
  local merge = start_epoch(run, MERGE, 'merge', 'merger', change.merge.keep_journal)
  if change.revision then redis.call('RPUSH', key(run, 'history'), change.revision) end
  emit(run, {type = 'plan', text = change.reason, data = {version = state.plan_version}})
  for _, task in ipairs(change.tasks) do
    if not task.outcome then wire(run, get_step(run, task.id), task) end
  end
  wire(run, merge, change.merge)
end
