\pset format unaligned
\set VERBOSITY sqlstate

-- Volatility, strictness and parallel safety.
SELECT provolatile, proisstrict, proparallel, string_agg(DISTINCT proname::text COLLATE "C", ' ') AS functions
FROM pg_proc
WHERE proname ~ '^snowflake_(nextvals?|lastval|reset_clock|timestamp|worker|datacenter|sequence|parts|compose|m.._id|layout_info)$'
GROUP BY 1, 2, 3 ORDER BY 1;

-- Every public routine says what it does.
SELECT oid::regprocedure FROM pg_proc WHERE proname ~ '^snowflake_' AND obj_description(oid, 'pg_proc') IS NULL;

CREATE ROLE regress_snowflake_user;
SET SESSION AUTHORIZATION regress_snowflake_user;
SELECT snowflake_nextval() < snowflake_nextval('twitter') AS works, ready FROM snowflake_status;
SELECT issued, last_id = snowflake_lastval() AS is_last FROM snowflake_backends WHERE pid = pg_backend_pid();
SELECT snowflake_nextval('default', 5);
SELECT snowflake_reset_clock();
SET snowflake.worker_id = 2;
SET snowflake.datacenter_id = 2;
SET snowflake.max_wait = 0;
SET snowflake.spread = 2;
INSERT INTO _snowflake.restored_marks VALUES (9999999999999);
SELECT _snowflake.merge_mark(9999999999999);
RESET SESSION AUTHORIZATION;
DROP ROLE regress_snowflake_user;
