-- One step on one lock. These are the rules of lock/rules.rs, with foreign holders added.
--
-- KEYS[1]  the lock's name: a hash of its holders by owner
-- KEYS[2]  a hash of the last token, and of the waiters by owner
-- KEYS[3]  a sorted set of the waiters' owners by place
--          A renewal may name KEYS[1] alone, so that it works while the slot migrates.
--
-- ARGV                                                             replies
-- join owner mode lease beat queue place channel identity          granted, blocked, evicted,
--                                                                  disagree, full
-- renew owner token lease                                          done, gone, evicted
-- leave owner redisson_channel [beat]   (not if renewed since)     done, gone
-- evict token at_once                                              evicted, gone
-- adopt owner token       (Redlock: raise a grant's token)         done, gone
-- read                                                             status
-- Any of them may reply newer or damaged, and join and read may reply data. These write nothing.
--
-- A replayed join or renewal gives the same answer, and writes again so that a WAIT behind it
-- covers the ticket. A replayed leave replies gone.

local name, side, queue = KEYS[1], KEYS[2], KEYS[3]
local op, caller = ARGV[1], ARGV[2]
local call, format = redis.call, string.format

local FORMAT = '1'
local TOKEN_MEMORY_MS = 60000
local MAX_HOLDERS = 1000
local MAX_WAITERS = 65536
local MAX_LISTED_WAITERS = 1000
local NO_RECHECK_MS = 86400000
local FOREIGN_POLL_MS = 25

local now = math.floor(now_us / 1000)

-- Tickets. Lua would print a time in microseconds with too few digits, hence %d throughout.

local function decode(owner, text)
  local expires, since, token, beat, evicted, mode, channel, identity =
    string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) ([01]) (%S+) (%S*) (.*)$')
  return expires and {
    owner = owner, expires = tonumber(expires), since = tonumber(since), token = tonumber(token),
    beat = tonumber(beat), evicted = evicted, mode = mode, channel = channel, identity = identity,
  }
end

local function encode(t)
  return format('%d %d %d %d ', t.expires, t.since, t.token, t.beat)
    .. t.evicted .. ' ' .. t.mode .. ' ' .. t.channel .. ' ' .. t.identity
end

-- Read everything that can refuse the step before anything is written.

local holders, expired, foreign_ttl = {}, {}, nil
local fields = redis.pcall('HGETALL', name)
if fields.err and not string.find(fields.err, 'WRONGTYPE') then
  return fields
elseif fields.err or #fields > 0 then
  local version, damaged
  for i = 1, #fields, 2 do
    if fields[i] == 'leasehold' then
      version = fields[i + 1]
    else
      local t = decode(fields[i], fields[i + 1])
      if not t then
        damaged = true
      elseif t.expires > now then
        holders[#holders + 1] = t
      else
        expired[#expired + 1] = t.owner
      end
    end
  end
  if not version then
    -- Other lock recipes keep a string or a hash that expires. Anything else is data.
    holders, expired, foreign_ttl = {}, {}, call('PTTL', name)
    local kind = call('TYPE', name).ok
    if (op == 'join' or op == 'read') and (foreign_ttl < 0 or (kind ~= 'string' and kind ~= 'hash')) then
      return { 'data', kind }
    end
  elseif version ~= FORMAT then
    return { 'newer' }
  elseif damaged then
    return { 'damaged' }
  end
  table.sort(holders, function(a, b) return a.token < b.token end)
end

-- `kept_until` is stored while there are waiters: it is the expiry of KEYS[2] and KEYS[3].
local last_token, kept_until = 0, nil
if side then
  local stored = call('HMGET', side, 'leasehold', 'token', 'until')
  if stored[1] and stored[1] ~= FORMAT then
    return { 'newer' }
  end
  last_token, kept_until = tonumber(stored[2] or 0), tonumber(stored[3] or nil)
  if not last_token then
    return { 'damaged' }
  end
end
local queued = kept_until ~= nil
local side_changed = false
local needed_until = 0

local function find_holder(field, value)
  for i, t in ipairs(holders) do
    if t[field] == value then
      return t, i
    end
  end
end

-- Writing. A server that is out of memory lets a script go on only if its first write is one
-- like HDEL or PEXPIREAT, so renewals and releases begin with those.

local function latest_expiry()
  local latest = 0
  for _, t in ipairs(holders) do
    latest = math.max(latest, t.expires)
  end
  return latest
end

local function expire_holders()
  if #holders > 0 then
    call('PEXPIREAT', name, format('%d', latest_expiry()))
  else
    call('DEL', name)
  end
end

local function remove_holder(index)
  local t = table.remove(holders, index)
  if #holders > 0 then
    call('HDEL', name, t.owner)
  end
  expire_holders()
end

local function save_holder(t)
  call('HSET', name, 'leasehold', FORMAT, t.owner, encode(t))
  expire_holders()
  side_changed = true
end

local function save_waiter(t)
  call('HSET', side, t.owner, encode(t))
  call('ZADD', queue, format('%d', t.since), t.owner)
  queued, side_changed, needed_until = true, true, math.max(needed_until, t.expires)
end

local function remove_waiter(owner)
  call('HDEL', side, owner)
  call('ZREM', queue, owner)
end

local function waiter_at(rank)
  local owner = call('ZRANGE', queue, rank, rank)[1]
  return owner, owner and decode(owner, call('HGET', side, owner))
end

-- Ends the step: the side keys outlive every ticket, and then go.
local function finish(reply)
  if not side then
    return reply
  end
  local keep = math.max(now, math.floor(last_token / 1000), latest_expiry(), needed_until) + TOKEN_MEMORY_MS
  if queued then
    keep = math.max(keep, kept_until or 0)
    if side_changed then
      call('HSET', side, 'leasehold', FORMAT, 'token', format('%d', last_token), 'until', format('%d', keep))
      call('PEXPIREAT', side, format('%d', keep))
      call('PEXPIREAT', queue, format('%d', keep))
    end
    return reply
  end
  if kept_until then
    call('HDEL', side, 'until')
  end
  if side_changed then
    call('HSET', side, 'leasehold', FORMAT, 'token', format('%d', last_token))
  end
  if side_changed or kept_until or op == 'leave' then
    call('PEXPIREAT', side, format('%d', keep))
  end
  return reply
end

-- The queue.

local function permits(mode)
  local take, of = string.match(mode, '^(%d+)/(%d+)$')
  return tonumber(take), tonumber(of)
end

local function fits(mode)
  if foreign_ttl or #holders == 0 then
    return not foreign_ttl
  elseif mode == 'x' or #holders >= MAX_HOLDERS then
    return false
  end
  local used, of = permits(mode)
  for _, t in ipairs(holders) do
    if of then
      local take, their_of = permits(t.mode)
      used = used + (take or 0)
      if their_of ~= of or used > of then
        return false
      end
    elseif t.mode ~= 's' then
      return false
    end
  end
  return true
end

local function grant(t)
  last_token = math.max(now_us, last_token + 1)
  t.token, t.since = last_token, now_us
  holders[#holders + 1] = t
  save_holder(t)
end

-- Says whether the owner may still be there. A channel is 'p' or 's', for plain or sharded, and
-- then its name. If we may not publish, the owner learns of the grant at its next renewal.
local function notify(t)
  if t.channel == '' then
    return true
  end
  local command = string.sub(t.channel, 1, 1) == 's' and 'SPUBLISH' or 'PUBLISH'
  return redis.pcall(command, string.sub(t.channel, 2), t.owner .. format(' %d %d', t.token, t.beat)) ~= 0
end

local function promote()
  while queued do
    local owner, t = waiter_at(0)
    local live = t and t.expires > now
    if not owner then
      queued = false
    elseif live and not fits(t.mode) then
      return
    else
      remove_waiter(owner)
      if live then
        -- The grant is written before it is announced, because a later failure undoes nothing.
        grant(t)
        if owner ~= caller and not notify(t) then
          remove_holder(#holders)
        end
      end
    end
  end
end

local function blocked(me)
  local ahead = 0
  if queued then
    ahead = me and call('ZRANK', queue, caller) or call('ZCARD', queue)
  end
  local soonest = NO_RECHECK_MS
  while ahead > 0 do
    local owner, before = waiter_at(ahead - 1)
    if before and before.expires > now then
      soonest = math.min(soonest, before.expires - now)
      break
    end
    remove_waiter(owner)
    ahead = ahead - 1
  end
  for _, t in ipairs(holders) do
    soonest = math.min(soonest, t.expires - now)
  end
  if foreign_ttl then
    -- Nobody tells us when a foreign key goes. The head polls, and the rest seldom, in case it died.
    soonest = math.min(soonest, FOREIGN_POLL_MS * (ahead + 1) ^ 2)
  end
  return {
    'blocked', now_us, me and me.since or 0, ahead, queued and call('ZCARD', queue) or 0, soonest + ahead,
    foreign_ttl or -1, holders[1] and encode(holders[1]) or '',
  }
end

local function join(mode, lease, beat, may_queue, place, channel, identity)
  local function refresh(t)
    if beat > t.beat or t.expires <= now then
      t.expires = math.max(t.expires, now + lease)
    end
    if beat >= t.beat then
      t.beat, t.channel = beat, channel
    end
    return t
  end
  local function new_ticket(since)
    return {
      owner = caller, expires = now + lease, since = since, token = 0, beat = beat, evicted = '0',
      mode = mode, channel = channel, identity = identity,
    }
  end

  local me = find_holder('owner', caller)
  if me and me.evicted == '1' then
    return { 'evicted', now_us, encode(me) }
  elseif me then
    save_holder(refresh(me))
    return { 'granted', me.token }
  end

  me = queued and decode(caller, call('HGET', side, caller))
  local _, of = permits(mode)
  if me then
    save_waiter(refresh(me))
  elseif of then
    local others = { holders[1], queued and select(2, waiter_at(-1)) }
    for i = 1, 2 do
      local their_of = others[i] and others[i].expires > now and select(2, permits(others[i].mode))
      if their_of and their_of ~= of then
        return { 'disagree', their_of }
      end
    end
  end
  if not me and may_queue and place ~= 0 then
    me = new_ticket(place)
    save_waiter(me)
  end
  promote()
  local granted = find_holder('owner', caller)
  if granted then
    return { 'granted', granted.token }
  end

  if not me then
    if not queued and fits(mode) then
      grant(new_ticket(now_us))
      return { 'granted', last_token }
    elseif may_queue and queued and call('ZCARD', queue) >= MAX_WAITERS then
      return { 'full' }
    elseif may_queue then
      local last_place = queued and tonumber(call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2])
      me = new_ticket(last_place and math.max(now_us, last_place + 1) or now_us)
      save_waiter(me)
    end
  end
  return blocked(me)
end

-- The step.

if op == 'read' then
  local held, waiting = {}, {}
  for i, t in ipairs(holders) do
    held[i] = encode(t)
  end
  local owners = queued and call('ZRANGE', queue, 0, MAX_LISTED_WAITERS - 1) or {}
  for _, text in ipairs(#owners > 0 and call('HMGET', side, unpack(owners)) or {}) do
    waiting[#waiting + 1] = text or nil
  end
  return { 'status', now_us, foreign_ttl or -1, held, waiting, queued and call('ZCARD', queue) - #owners or 0 }
end

for _, owner in ipairs(expired) do
  call('HDEL', name, owner)
end
if #expired > 0 then
  expire_holders()
end

if op == 'join' then
  return finish(join(ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1', tonumber(ARGV[7]), ARGV[8], ARGV[9]))
elseif op == 'leave' then
  local held, index = find_holder('owner', caller)
  if held and ARGV[4] and held.beat > tonumber(ARGV[4]) then
    return { 'gone' }
  elseif held then
    remove_holder(index)
  elseif queued then
    remove_waiter(caller)
  end
  promote()
  if held and #holders == 0 and ARGV[3] ~= '' then
    redis.pcall('PUBLISH', ARGV[3], '0')
  end
  return finish({ held and 'done' or 'gone' })
elseif op == 'evict' then
  local t, index = find_holder('token', tonumber(ARGV[2]))
  if not t then
    return { 'gone' }
  end
  t.evicted = '1'
  if ARGV[3] == '1' then
    remove_holder(index)
    promote()
  else
    expire_holders()
    save_holder(t)
  end
  return finish({ 'evicted', now_us, encode(t) })
end

local me = find_holder('owner', caller)
if not me or (op == 'renew' and me.token ~= tonumber(ARGV[3])) then
  return { 'gone' }
elseif op == 'adopt' then
  me.token = tonumber(ARGV[3])
elseif me.evicted == '1' then
  return { 'evicted', now_us, encode(me) }
else
  me.expires = math.max(me.expires, now + tonumber(ARGV[4]))
  expire_holders()
end
last_token = math.max(last_token, me.token)
save_holder(me)
return finish({ 'done' })
