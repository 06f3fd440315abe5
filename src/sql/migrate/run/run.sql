-- Makes steps, takes a job's locks, and runs the steps.

CREATE FUNCTION _snowflake.lock(job _snowflake.job, rels regclass[], mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF mode = 'ACCESS EXCLUSIVE' AND EXISTS (SELECT FROM unnest(rels) rel WHERE _snowflake.is_on_citus(rel)) THEN
        PERFORM _snowflake.use_one_connection_a_node();
        PERFORM _snowflake.lock_on_all_nodes(rels, job.lock_timeout, job.retries, '{}');
    ELSE
        PERFORM _snowflake.lock_relations(rels, mode, job.lock_timeout, job.retries);
    END IF;
END
$$;

-- No row if there is no statement.
CREATE FUNCTION _snowflake.step_of(
    code text, object text, action text, statements text[], owner oid, bytes bigint DEFAULT NULL,
    lock text DEFAULT 'ACCESS EXCLUSIVE', as_owner boolean DEFAULT false, stage text DEFAULT 'define')
RETURNS SETOF _snowflake.step LANGUAGE plpgsql IMMUTABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    statements := array_remove(statements, NULL);
    IF cardinality(statements) > 0 THEN
        RETURN NEXT ROW(code, stage, object, action, lock, bytes, statements, owner, as_owner)::_snowflake.step;
    END IF;
END
$$;

-- A line of a plan for work that is no statement.
CREATE FUNCTION _snowflake.plan_line(code text, object text, action text, lock text, bytes bigint DEFAULT NULL)
RETURNS _snowflake.step LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT code, NULL, object, action, lock, bytes, NULL::text[], NULL::oid, false
$$;

CREATE FUNCTION _snowflake.step_detail(step _snowflake.step) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat_ws('; ', step.action, 'lock: ' || step.lock, 'size: ' || pg_size_pretty(step.bytes));
END
$$;

-- Users' functions in checks, indexes and materialized views may rely on the caller's search path.
CREATE FUNCTION _snowflake.user_path(job _snowflake.job) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat('pg_catalog, ', string_agg(quote_ident(s) || ', ', ''), 'pg_temp')
    FROM unnest(job.search_path) s WHERE s <> 'pg_catalog' AND NOT starts_with(s, 'pg_temp')
$$;

-- For a handler of disk_full, with the server's message.
CREATE FUNCTION _snowflake.report_full_disk(job _snowflake.job, work text, cause text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE disk_full USING
        MESSAGE = format('the disk is full, at %s of the migration of %s', work, _snowflake.job_name(job)),
        DETAIL = cause, HINT = hint;
END
$$;

-- With `announce`, each rewrite and each other long step says that it starts.
CREATE FUNCTION _snowflake.run(job _snowflake.job, steps _snowflake.step[], announce boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 0
SET standard_conforming_strings = on SET array_nulls = on SET transform_null_equals = off SET xmloption = content
SET check_function_bodies = off SET default_tablespace = '' SET row_security = on AS $$
DECLARE
    path text := _snowflake.user_path(job);
    caller oid := (SELECT r.oid FROM pg_roles r WHERE r.rolname = current_user);
    step _snowflake.step;
    place int := 0;
    statement text;
    detail text;
BEGIN
    PERFORM set_config('lock_timeout', job.lock_timeout, true);
    FOREACH step IN ARRAY coalesce(steps, '{}') LOOP
        place := place + 1;
        IF announce AND (step.code = 'rewrite' OR step.bytes > 8 * 1024 * 1024) THEN
            RAISE NOTICE 'step % of %, %: %', place, cardinality(steps), step.object, _snowflake.step_detail(step);
        END IF;
        FOREACH statement IN ARRAY coalesce(step.statements, '{}') LOOP
            IF step.stage = 'nodes' THEN
                PERFORM _snowflake.execute_on_each_node(
                    statement, coalesce(step.owner, caller), step.as_owner IS TRUE, path);
            ELSE
                -- Citus would refuse it for the sequence of a table that is no longer distributed.
                IF starts_with(statement, 'ALTER SEQUENCE ') AND _snowflake.has_citus() THEN
                    statement := 'SET LOCAL citus.enable_ddl_propagation = off; ' || statement;
                END IF;
                PERFORM _snowflake.execute(statement, coalesce(step.owner, caller), step.as_owner IS TRUE, path);
            END IF;
        END LOOP;
    END LOOP;
EXCEPTION
    WHEN disk_full THEN
        PERFORM _snowflake.report_full_disk(job, 'the step for ' || step.object, SQLERRM,
                                            'No data is lost. Free some space, and run this again.');
    WHEN lock_not_available THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not get a lock for %s', step.object),
            DETAIL = concat_ws(E'\n', statement, _snowflake.exclusive_holders()),
            HINT = 'Let that transaction end, or raise lock_timeout.';
    WHEN syntax_error_or_access_rule_violation OR data_exception OR integrity_constraint_violation
         OR feature_not_supported OR dependent_objects_still_exist OR object_not_in_prerequisite_state THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('migration of %s is blocked by %s: %s', _snowflake.job_name(job), step.object, SQLERRM),
            DETAIL = concat_ws(E'\n', nullif(detail, ''), statement),
            HINT = 'Change or drop that object, and run the migration again.';
END
$$;

-- Runs statements that no plan shows. `object` is what an error blames.
CREATE FUNCTION _snowflake.run_statements(
    job _snowflake.job, object text, statements text[], owner oid, stage text DEFAULT 'define')
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.step_of(NULL, object, NULL, statements, owner,
                                                                      stage => stage) s))
$$;

-- Who holds what can stop a statement that only reads a relation outside the lock set.
CREATE FUNCTION _snowflake.exclusive_holders() RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('On %s: %s', rel, _snowflake.lock_holders(rel)), E'\n')
    FROM (SELECT DISTINCT relation::regclass AS rel FROM pg_locks
          WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND granted
            AND pid IS DISTINCT FROM pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          LIMIT 10) held
$$;

CREATE FUNCTION _snowflake.report_unreadable() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE lock_not_available USING
        MESSAGE = 'could not read a table to migrate, or what depends on it',
        DETAIL = coalesce(_snowflake.exclusive_holders(), 'The holder of the lock has let go since.'),
        HINT = 'Let that transaction end, or raise lock_timeout.';
END
$$;

-- An older snapshot would miss rows and objects committed before the locks were granted.
CREATE FUNCTION _snowflake.require_read_committed() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'cannot migrate in a read-only transaction';
    END IF;
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot migrate at isolation level %s', current_setting('transaction_isolation')),
            DETAIL = 'The transaction''s snapshot could miss rows committed while the migration waited for its locks.',
            HINT = 'First run SET default_transaction_isolation = ''read committed''.';
    END IF;
END
$$;
