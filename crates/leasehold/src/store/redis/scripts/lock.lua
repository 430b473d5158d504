-- One step on one lock. This file reads the lock, and grants or frees it if nobody else wants it.
-- Every other step goes on into queue.lua and step.lua.
--
-- KEYS[1]  the lock's name: a hash of its holders by owner
-- KEYS[2]  a hash of the last token, of what became of earlier ones, and of the waiters by owner
-- KEYS[3]  a sorted set of the waiters' owners by place
--          A renewal may name KEYS[1] alone, so that it works while the slot migrates.
-- KEYS[4]  a commit's receipt, and behind it the keys of its commands
--
-- ARGV                                                             replies
-- join owner mode lease beat queue place channel identity          granted, blocked, evicted,
--                                                                  disagree, full
-- renew owner token lease                                          done, gone, evicted
-- leave owner redisson_channel token resent [beat]                 done, gone
--                         (with a beat: not if renewed since)
-- commit owner redisson_channel receipt_ms token (count word..)..  committed, gone
-- evict token at_once redisson_channel                             evicted, gone
-- adopt owner token beat  (Redlock: raise a grant's token,         done, gone
--                         but not if it was claimed anew since)
-- read                                                             status
-- A reply is a list that starts with that word, or a bare number: a granted token, or 0 for done.
-- Any of them may reply newer or damaged, and join and read may reply data. These write nothing.
--
-- A replayed join, renewal or commit gives the same answer, and writes again so that a WAIT behind
-- it covers the first. A leave that is marked as resent gives the first answer; see step.lua.

local name, side, queue = KEYS[1], KEYS[2], KEYS[3]
local op, caller = ARGV[1], ARGV[2]
local call, format = redis.call, string.format

local FORMAT = '1'
local TOKEN_MEMORY_MS = 60000

local now = math.floor(now_us / 1000)

local fields = redis.pcall('HGETALL', name)
if fields.err and not string.find(fields.err, 'WRONGTYPE') then
  return fields
end

-- `kept_until` is stored while there are waiters: it is the expiry of KEYS[2] and KEYS[3].
local last_token, kept_until, has_side, released = 0
if side then
  local stored = call('HMGET', side, 'leasehold', 'token', 'until', 'released')
  if stored[1] and stored[1] ~= FORMAT then
    return { 'newer' }
  end
  last_token, kept_until = tonumber(stored[2] or 0), stored[3] and tonumber(stored[3])
  if not last_token or (stored[3] and not kept_until) then
    return { 'damaged' }
  end
  has_side, released = stored[1], stored[4]
end

-- The record of releases with one more token. It lists the last 16, after the range of the earlier ones.
local function released_with(token)
  local least, greatest, recent = string.match(released or '', '^(%d+) (%d+)(.*)$')
  if not least then
    return '0 0 ' .. token
  elseif #recent >= 16 * (#token + 1) then
    local oldest, rest = string.match(recent, '^ (%d+)(.*)$')
    oldest, recent = oldest or token, rest or ''
    least = (least == '0' or oldest + 0 < least + 0) and oldest or least
    greatest = oldest + 0 > greatest + 0 and oldest or greatest
  end
  return least .. ' ' .. greatest .. recent .. ' ' .. token
end

-- These two are most of all steps. They end here because Lua makes the functions of queue.lua anew
-- on each call, which costs more than the step itself.
if not kept_until and not fields.err then
  if op == 'join' and #fields == 0 then
    -- Lua would print a time in microseconds with too few digits, hence %d wherever one is written.
    local token, expires = math.max(now_us, last_token + 1), now + ARGV[4]
    local token_text, expires_text = format('%d', token), format('%d', expires)
    local since_text = token == now_us and token_text or format('%d', now_us)
    call('HSET', name, 'leasehold', FORMAT, caller, expires_text .. ' ' .. since_text .. ' ' .. token_text
      .. ' ' .. ARGV[5] .. ' 0 ' .. ARGV[3] .. ' ' .. ARGV[8] .. ' ' .. ARGV[9])
    call('PEXPIREAT', name, expires_text)
    call('HSET', side, 'leasehold', FORMAT, 'token', token_text)
    call('PEXPIREAT', side, format('%d', math.max(expires, token / 1000) + TOKEN_MEMORY_MS))
    return token
  elseif op == 'leave' and #fields == 4 and ARGV[3] == '' and not ARGV[6] and has_side then
    local mine = fields[1] == caller and 1 or 3
    local expires, token = string.match(fields[mine + 1], '^(%d+) %d+ (%d+)')
    local left_ms = (expires or 0) - now
    -- After a longer lease, queue.lua shortens the life of KEYS[2].
    if fields[mine] == caller and fields[4 - mine] == 'leasehold' and fields[5 - mine] == FORMAT
      and left_ms > 0 and left_ms <= TOKEN_MEMORY_MS and (ARGV[4] == token or ARGV[4] == '0') then
      call('DEL', name)
      if ARGV[4] == token then
        call('HSET', side, 'released', released_with(token))
      end
      return 0
    end
  end
end
