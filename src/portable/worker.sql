-- The worker number, which own_state.sql stores.

-- Release 0.2.0 had the number in the body of worker_number().
DO $$
BEGIN
    IF to_regtype('_snowflake.witness') IS NOT NULL THEN
        PERFORM _snowflake.store_state(_snowflake.worker_number(), _snowflake.dumped_old_keys());
        DROP FUNCTION _snowflake.worker_number, _snowflake.number_if_at_home, _snowflake.has_witness;
        DROP TYPE _snowflake.witness;
    END IF;
END
$$;

-- IMMUTABLE so that they run when a connection plans its first call, and again after outdate_plans().
CREATE FUNCTION _snowflake.planned_worker() RETURNS int
LANGUAGE sql IMMUTABLE RETURN (_snowflake.read_state()).worker;

CREATE FUNCTION _snowflake.plan_is_outdated() RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN (_snowflake.read_state()).is_outdated;

-- For a plan that was made under an old snapshot. The first call with a newer one has it made again.
CREATE FUNCTION _snowflake.reread_worker() RETURNS int
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored record := _snowflake.read_state();
BEGIN
    IF NOT stored.is_outdated THEN
        DISCARD PLANS;
    END IF;
    RETURN stored.worker;
END
$$;

-- The planner leaves a constant of this.
CREATE FUNCTION _snowflake.worker_number() RETURNS int
LANGUAGE sql VOLATILE
RETURN CASE WHEN _snowflake.plan_is_outdated() THEN _snowflake.reread_worker() ELSE _snowflake.planned_worker() END;

-- Every restored database needs this call, so it also mends what a restore can leave wrong.
CREATE FUNCTION _snowflake.set_worker(n _snowflake.new_worker) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF n IS NULL OR n < 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a worker number must be 0 or more', HINT = 'The default layout has room for 0 to 1023.';
    END IF;
    PERFORM _snowflake.begin_shared_change();
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    PERFORM _snowflake.set_privileges('{}');
    PERFORM _snowflake.share_objects();
    PERFORM _snowflake.store_state(n, _snowflake.planned_old_keys());
    PERFORM _snowflake.share_state();
    PERFORM _snowflake.mend_old_keys();
END
$$;

CREATE FUNCTION snowflake_set_worker(n int) RETURNS void
LANGUAGE sql VOLATILE RETURN _snowflake.set_worker(n);

CREATE FUNCTION _snowflake.worker_fits(layout _snowflake.parsed_layout, worker int) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN worker::bigint >> ((layout).worker_bits + (layout).datacenter_bits) = 0;

CREATE FUNCTION _snowflake.check_worker(layout _snowflake.parsed_layout, worker int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF worker IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this database has no worker number',
            DETAIL = 'None was given, or the database is a copy of the one that had it.',
            HINT = 'As its owner, run SELECT snowflake_set_worker(n), with a number that no other database has.';
    ELSIF NOT _snowflake.worker_fits(layout, worker) THEN
        RAISE numeric_value_out_of_range USING MESSAGE = format('worker number %s does not fit the layout', worker),
            DETAIL = format('Layout "%s" has room for worker numbers 0 to %s.', _snowflake.layout_text(layout),
                            (1::bigint << (layout.worker_bits + layout.datacenter_bits)) - 1),
            HINT = 'Use a number in that range, or a layout with more worker bits.';
    END IF;
END
$$;
