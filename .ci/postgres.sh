# Sourced by run: a throw-away PostgreSQL on loopback, from Debian's packages.
pg_bin=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
pg_dir=$(mktemp -d /tmp/stepframe-pg.XXXXXX)
pg_port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
pg_password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
echo "$pg_password" >"$pg_dir/password"
pg_as=
if [ "$(id -u)" = 0 ]; then # the server refuses to run as root
    chown -R postgres "$pg_dir"
    pg_as="runuser -u postgres --"
fi
pg() { (cd "$pg_dir" && $pg_as "$pg_bin/$1" -D "$pg_dir/data" "${@:2}" >/dev/null); }
pg initdb -U stepframe -A scram-sha-256 --pwfile=password -E UTF8 --no-locale --no-sync
pg pg_ctl start -w -l log -o "-p $pg_port -h 127.0.0.1 -k ''"
export STEPFRAME_POSTGRES="postgresql://stepframe:$pg_password@127.0.0.1:$pg_port/postgres"
