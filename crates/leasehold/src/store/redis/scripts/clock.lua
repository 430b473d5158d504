-- Put in front of each script that needs the store's time. Tests put their own clock there.
local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
