\pset format unaligned
\set VERBOSITY sqlstate

SELECT snowflake_lastval();
CREATE TEMP TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), n serial, before timestamptz);
INSERT INTO item (before) SELECT clock_timestamp() FROM generate_series(1, 20000);
SELECT bool_and(id > previous) AS rising,
       bool_and(snowflake_timestamp(id) BETWEEN date_trunc('milliseconds', earlier) AND clock_timestamp()) AS truthful,
       max(id) = snowflake_lastval() AS is_last, max(id) = lastval() AS is_lastval
FROM (SELECT id, lag(id) OVER w AS previous, lag(before) OVER w AS earlier FROM item WINDOW w AS (ORDER BY n)) t;

SELECT count(*), count(DISTINCT id), bool_and(id > previous) AS rising, max(id) = snowflake_lastval() AS is_last
FROM (SELECT id, lag(id) OVER (ORDER BY n) AS previous
      FROM snowflake_nextvals(10000, 'sonyflake') WITH ORDINALITY t(id, n)) t;
SELECT count(*) FROM snowflake_nextvals(0);
SELECT n, count(DISTINCT id) FROM generate_series(1, 3) n, snowflake_nextvals(n) id GROUP BY n ORDER BY n;
SELECT snowflake_nextvals(-1);

-- Layouts that share a counter never give one ID twice.
SELECT count(DISTINCT id) FROM generate_series(1, 5000) n,
    unnest(ARRAY[n - n + snowflake_nextval(), snowflake_nextval('twitter'), snowflake_nextval('default', 1),
                 snowflake_nextval('time=42 worker=10 sequence=12')]) id;

-- Worker and datacenter numbers.
SET snowflake.worker_id = 70;
SELECT datacenter, worker FROM snowflake_parts(snowflake_nextval('twitter'), 'twitter');
SELECT snowflake_nextval('discord');
SELECT snowflake_nextval('mastodon');
SET snowflake.datacenter_id = 2;
SELECT snowflake_nextval();
SET snowflake.worker_id = 6;
SELECT snowflake_worker(snowflake_nextval()), snowflake_worker(snowflake_nextval('twitter'));
SELECT snowflake_worker(snowflake_nextval('instagram', 8191), 'instagram');
SELECT ready, worker_id, datacenter_id, worker_source FROM snowflake_status;
SET snowflake.datacenter_id = 32;
SELECT snowflake_nextval();
SELECT snowflake_nextval('twitter');
RESET snowflake.datacenter_id;
SELECT snowflake_nextval('default', 1024);
SELECT snowflake_nextval('default', -1);
SET snowflake.worker_id = 0;
SELECT snowflake_timestamp(snowflake_nextval('mastodon'), 'mastodon') > now() - interval '1s' AS recent;
SET snowflake.worker_id = -1;
SELECT snowflake_nextval();
\set VERBOSITY default
SET snowflake.worker_id = 1024;
SELECT snowflake_nextval();
SELECT ready, reason FROM snowflake_status;
\set VERBOSITY sqlstate
RESET snowflake.worker_id;

SELECT snowflake_nextval('epoch=2999-01-01');
SELECT snowflake_nextval('time=30 worker=10 sequence=12');

SET snowflake.spread = 4;
SELECT id % 4 AS remainder, count(*)
FROM (SELECT snowflake_nextval() AS id, pg_sleep(0.002) FROM generate_series(1, 20)) t GROUP BY 1 ORDER BY 1;
SET snowflake.spread = 1000000;
SELECT count(DISTINCT id), max(snowflake_worker(id, 'js53')) FROM snowflake_nextvals(2000, 'js53') id;
RESET snowflake.spread;

-- Read-only is refused even within the tick of the last ID.
BEGIN;
SELECT snowflake_nextval('tick=1s') > 0 AS works;
SET TRANSACTION READ ONLY;
SELECT snowflake_nextval('tick=1s');
ROLLBACK;

SELECT snowflake_reset_clock();
SET snowflake.max_lead = '1s';
DISCARD ALL;
SELECT snowflake_lastval();
