-- Put in front of each script on a sale. It reads the sale's head, and may reply newer or damaged.
--
-- KEYS[1]  a hash of the sale's head and entries
-- KEYS[2]  a sorted set of the held orders' entries by expiry. It always has one more member, so
--          that both keys exist and the sale keeps working while its slot migrates.

local sale, holds = KEYS[1], KEYS[2]
local call, format, match = redis.call, string.format, string.match

local FORMAT = '1'

local now = math.floor(now_us / 1000)

local head = call('HMGET', sale, 'leasehold', 'terms', 'log')
local exists = head[1] or head[2] or head[3]
local id, per_buyer, keep = match(head[2] or '', '^(%d+) (%d+) (%d+)$')
if head[1] and head[1] ~= FORMAT then
  return 'newer'
elseif exists and not (head[1] and id) then
  return 'damaged'
end

-- A server that is out of memory lets a script go on only if its first write is one like HDEL.
local function write_even_if_full()
  call('HDEL', sale, '')
end

-- Lua would print a large number with too few digits. A step prints the same few many times.
local printed = {}
local function digits(number)
  local text = printed[number] or format('%d', number)
  printed[number] = text
  return text
end

