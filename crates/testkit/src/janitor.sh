#!/bin/sh
# Leads the process group of a test process's servers. When standard input closes, the test
# process is gone: end the group and remove the scratch directory, $1.

trap '' HUP INT
read -r _

# PostgreSQL's children leave the group. They follow their parent out, unless they are frozen.
for server in $(pgrep -g $$); do
    for child in $(pgrep -P "$server"); do
        kill -CONT "$child"
    done
done

# PostgreSQL gives its shared memory back only if it is asked to stop.
kill -INT 0
kill -CONT 0
sleep 1
rm -rf "$1"
kill -KILL 0
