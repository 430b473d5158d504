-- Follows queue.lua: carries out the step that lock.lua describes.

-- The channel of a grant on a Redlock node, until its owner has a majority. It holds no lock yet.
local ONLY_TRYING = '?'

local function release(index, redisson_channel)
  remove_holder(index)
  promote()
  if #holders == 0 and redisson_channel ~= '' then
    -- Whether Redisson listens on a sharded channel depends on its version and its settings.
    redis.pcall('PUBLISH', redisson_channel, '0')
    redis.pcall('SPUBLISH', redisson_channel, '0')
  end
end

-- A resent leave finds no ticket, whether its first attempt released it or it had been lost. A key
-- for each release would tell, but a busy lock would fill the server with them. So the lock lists its
-- last releases. Of earlier ones it keeps the range, and the last token that it found lost.
local function was_released(token)
  local least, greatest, recent = string.match(released or '', '^(%d+) (%d+)(.*)$')
  return least and (string.find(recent .. ' ', ' ' .. token .. ' ', 1, true)
    or (least + 0 <= token + 0 and token + 0 <= greatest + 0 and call('HGET', side, 'lost') ~= token))
end

-- Says whether the caller held the lock with this token, or with any if it is 0.
local function leave(token, resent)
  local held, index = find_holder('owner', caller)
  if held then
    last_token = math.max(last_token, held.token)
    release(index, ARGV[3])
  else
    if waiters > 0 then
      remove_waiter(caller)
    end
    promote()
  end
  if token == 0 then
    return held
  elseif held and held.token == token then
    note('released', released_with(ARGV[4]))
    return true
  elseif resent and was_released(ARGV[4]) then
    return true
  end
  note('lost', ARGV[4])
  return false
end

-- The receipt holds what failed. It is written first, so a server that is full refuses the whole.
local function commit(receipt, receipt_ms, token)
  local failures = call('GET', receipt)
  local held, index = find_holder('owner', caller)
  if failures then
    -- Unlike SET, this goes through if the commands have filled the server.
    call('PEXPIRE', receipt, receipt_ms)
    return { 'committed', failures }
  elseif not held or held.token ~= token then
    -- A join that came late can have given the same owner a new ticket, after other holders.
    return { 'gone' }
  end
  call('SET', receipt, '', 'PX', receipt_ms)
  local failed, number, at = {}, 1, 6
  while ARGV[at] do
    local reply = redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))
    if type(reply) == 'table' and reply.err then
      failed[#failed + 1] = 'command ' .. number .. ': ' .. reply.err
    end
    number, at = number + 1, at + ARGV[at] + 1
  end
  failures = table.concat(failed, '; ')
  if failures ~= '' then
    call('SET', receipt, failures, 'PX', receipt_ms)
  end
  release(index, ARGV[3])
  return { 'committed', failures }
end

if op == 'read' then
  local held, waiting = {}, {}
  for _, t in ipairs(holders) do
    held[#held + 1] = t.channel ~= ONLY_TRYING and encode(t) or nil
  end
  local owners = waiters > 0 and call('ZRANGE', queue, 0, MAX_LISTED_WAITERS - 1) or {}
  for _, text in ipairs(#owners > 0 and call('HMGET', side, unpack(owners)) or {}) do
    waiting[#waiting + 1] = text or nil
  end
  return { 'status', now_us, foreign_ttl or -1, held, waiting, waiters - #owners }
end

for _, owner in ipairs(expired) do
  call('HDEL', name, owner)
end
holder_removed = #expired > 0

if op == 'join' then
  return finish(join(ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1', tonumber(ARGV[7]), ARGV[8], ARGV[9]))
elseif op == 'leave' then
  local held = find_holder('owner', caller)
  if held and ARGV[6] and held.beat > tonumber(ARGV[6]) then
    return { 'gone' }
  end
  return finish({ leave(tonumber(ARGV[4]), ARGV[5] == '1') and 'done' or 'gone' })
elseif op == 'commit' then
  return finish(commit(KEYS[4], ARGV[4], tonumber(ARGV[5])))
elseif op == 'evict' then
  local t, index = find_holder('token', tonumber(ARGV[2]))
  if not t then
    return { 'gone' }
  end
  t.evicted = '1'
  if ARGV[3] == '1' then
    release(index, ARGV[4])
    note('lost', ARGV[2])
  else
    expire_holders()
    save_holder(t)
  end
  return finish({ 'evicted', now_us, encode(t) })
end

local me = find_holder('owner', caller)
if not me or (op == 'renew' and me.token ~= tonumber(ARGV[3])) or (op == 'adopt' and me.beat > tonumber(ARGV[4])) then
  return { 'gone' }
elseif op == 'adopt' then
  me.token = tonumber(ARGV[3])
elseif me.evicted == '1' then
  return { 'evicted', now_us, encode(me) }
else
  me.expires = math.max(me.expires, now + tonumber(ARGV[4]))
  expire_holders()
end
if me.channel == ONLY_TRYING then
  me.channel = ''
end
last_token = math.max(last_token, me.token)
save_holder(me)
return finish({ 'done' })
