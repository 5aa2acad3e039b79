-- Run one operation, hand out the slots and turns that it freed, and save. An operation refuses before it writes.

local run = args.run_id and open_run(args.run_id)
if run and run.newer then return cjson.encode({refused = 'newer'}) end
if args.run_id and not run and redis.call('HEXISTS', ARCHIVED, args.run_id) == 1 then
  return cjson.encode({refused = 'archived'})
end
if args.run_id and not run and operation ~= 'create' then return cjson.encode({refused = 'missing'}) end

for _, event in ipairs(args.logs or {}) do emit(run, event) end
local value, refused = operations[operation](run)
-- What a step's calls were sent, each distinct piece once a run: see sent.py.
for field, text in pairs(not refused and args.sent or {}) do redis.call('HSETNX', key(run, 'journal'), field, raw(text)) end

for _, each in pairs(opened) do
  if each.changed then
    make_calls(each)
    admit(each)
  end
end
local roles = {}
for role in pairs(to_pump) do roles[#roles + 1] = role end
for _, role in ipairs(roles) do pump(role) end
for _, each in pairs(opened) do
  if each.changed then save(each) end
end
local answer = cjson.encode({value = value, refused = refused, messages = messages})
if #attached == 0 then return answer end
table.insert(attached, 1, answer)
return attached
