-- Charge whatever a run still has reserved.

if run_exists() then
  for id, text in pairs(read_hash(call.keys.reservations)) do charge_in_full(id, cjson.decode(text)) end
end
