-- Loading and saving runs and their steps. An operation's script has what it uses of this folder: see lua_source.py.

local FORMAT = 2
local prefix, lane, operation, args = ARGV[1], ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- Redis is slow to turn a number into an argument.
local now_text = string.format('%.0f', now)

local PLAN, MERGE, NOTIFY, REMEMBER = 'fleet:plan', 'fleet:merge', 'fleet:notify', 'fleet:remember:'
local BATCHES = 'fleet:batches'
local TIMERS = prefix .. ':timers'

local operations = {}
local opened = {}
-- Bytes that go back beside the answer's JSON.
local attached = {}

-- An argument that may have come as bytes, in which case the JSON has only its place.
local function raw(value)
  return ARGV[value] or value
end

local function key(run, part)
  return prefix .. ':run:' .. run.id .. ':' .. part
end

local function hold_open(id, state, format)
  opened[id] = {id = id, format = format, state = state, steps = {}, changed_steps = {}, edges = {}, changed_edges = {}}
  return opened[id]
end

local function open_run(id)
  if opened[id] then return opened[id] end
  local stored = redis.call('HMGET', key({id = id}, 'record'), 'state', 'format')
  if not stored[2] then return nil end
  if tonumber(stored[2]) > FORMAT then return {id = id, newer = true} end
  return hold_open(id, cjson.decode(stored[1]), tonumber(stored[2]))
end

local function get_step(run, id)
  if not run.steps[id] and not run.is_new then
    local stored = redis.call('HGET', key(run, 'steps'), id)
    run.steps[id] = stored and cjson.decode(stored) or nil
  end
  return run.steps[id]
end

local function all_steps(run)
  local steps = {}
  for _, id in ipairs(redis.call('HKEYS', key(run, 'steps'))) do steps[#steps + 1] = get_step(run, id) end
  table.sort(steps, function(a, b) return a.order < b.order end)
  return steps
end

local function touch(run, step)
  run.changed = true
  run.changed_steps[step.id] = step
end

-- Each edge is {dependent's id, position among its dependencies, the plan version that wired it}.
local function edges_from(run, id)
  if not run.edges[id] then
    run.edges[id] = run.is_new and {} or cjson.decode(redis.call('HGET', key(run, 'edges'), id) or '[]')
  end
  return run.edges[id]
end

-- A full Redis refuses a script only if its first write takes room. This one takes none, and changes nothing.
local function write_even_if_full()
  redis.call('ZREM', TIMERS, '')
end

local function emit(run, event)
  redis.call('XADD', key(run, 'events'), '*', 'event', cjson.encode(event))
end

local function count(name, amount)
  redis.call('HINCRBY', prefix .. ':metrics', name, amount or '1')
end

local function keep_in_history(run, item)
  item.replaced_at = now
  redis.call('RPUSH', key(run, 'history'), cjson.encode(item))
end

local function append_to_journal(run, step, entry)
  step.entries = step.entries + 1
  redis.call('HSET', key(run, 'journal'), step.id .. '/' .. step.entries, raw(entry))
  touch(run, step)
end

-- Runs are listed by status and by scope; `all` and `*` stand for any.
local function index_run(run, status, listed)
  for _, scope in ipairs({'*', '=' .. run.state.scope}) do
    local index = prefix .. ':index:' .. status .. ':' .. scope
    if listed then redis.call('ZADD', index, run.state.number, run.id) else redis.call('ZREM', index, run.id) end
  end
end

-- Tables are stored as JSON. Lua can pass only some thousands of words at once.
local function set_fields(run, part, fields)
  local words = {}
  for field, value in pairs(fields) do
    words[#words + 1] = field
    words[#words + 1] = type(value) == 'table' and cjson.encode(value) or value
  end
  for first = 1, #words, 1000 do
    redis.call('HSET', key(run, part), unpack(words, first, math.min(first + 999, #words)))
  end
end

local function save(run)
  local state = run.state
  local status = state.stage
  if not state.ended_at and state.parked > 0 and state.moving == 0 and not state.batched then status = 'waiting_input' end
  if status ~= state.status then
    if state.status then index_run(run, state.status, false) end
    index_run(run, status, true)
    state.status = status
    emit(run, {type = 'run', status = status, text = state.error})
  end
  for id, step in pairs(run.changed_steps) do
    if step.parent and step.phase == 'done' then
      redis.call('HSET', key(run, 'calls'), id, cjson.encode(step))
      redis.call('HDEL', key(run, 'steps'), id)
      run.changed_steps[id] = nil
    end
  end
  set_fields(run, 'steps', run.changed_steps)
  set_fields(run, 'edges', run.changed_edges)
  state.revision = state.revision + 1
  redis.call('HSET', key(run, 'record'), 'state', cjson.encode(state))
end
