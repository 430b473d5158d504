-- Reads a value without fetching all of one that is too large.
--
-- KEYS[1]  the key
-- ARGV[1]  the offset of the last byte to give
-- Reply    the value up to there, or nil for a missing key
--
-- It writes nothing.
if redis.call('EXISTS', KEYS[1]) == 0 then
  return false
end
return redis.pcall('GETRANGE', KEYS[1], 0, ARGV[1])
