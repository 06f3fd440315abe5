\echo Use "CREATE EXTENSION snowflake" to load this file. \quit

-- Rails loads a schema by creating every schema and then the extensions, so an empty _snowflake
-- is adopted. Whoever could put objects into it could have our routines run them.
DO $$
DECLARE
    found_schema pg_catalog.pg_namespace;
    fault pg_catalog.text;
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    SELECT * INTO found_schema FROM pg_namespace n WHERE n.nspname = '_snowflake';
    fault := CASE
        WHEN NOT (SELECT r.rolsuper FROM pg_roles r WHERE r.oid = found_schema.nspowner)
            THEN format('It belongs to %s, who is not a superuser.', found_schema.nspowner::regrole)
        WHEN EXISTS (SELECT FROM aclexplode(found_schema.nspacl) a
                     WHERE a.privilege_type = 'CREATE' AND a.grantee <> found_schema.nspowner)
            THEN 'Roles other than its owner may create objects in it.'
        WHEN EXISTS (SELECT FROM pg_depend d
                     WHERE (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, found_schema.oid))
            THEN 'It is not empty, or it was named as the extension''s own schema.'
    END;
    IF fault IS NOT NULL THEN
        RAISE duplicate_schema USING MESSAGE = 'schema "_snowflake" already exists', DETAIL = fault,
            HINT = 'The extension keeps its internals under that name. Rename or drop that schema.';
    ELSIF found_schema.oid IS NULL THEN
        CREATE SCHEMA _snowflake;
    ELSE
        ALTER EXTENSION snowflake ADD SCHEMA _snowflake;
    END IF;
    PERFORM set_config('search_path', caller_path, true);
END
$$;
COMMENT ON SCHEMA _snowflake IS 'Internals of the snowflake extension';
GRANT USAGE ON SCHEMA _snowflake TO PUBLIC;
CREATE TYPE snowflake_layout;

CREATE FUNCTION _snowflake.layout_in(cstring) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_out(snowflake_layout) RETURNS cstring
    AS 'MODULE_PATHNAME', 'snowflake_layout_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_recv(internal) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_send(snowflake_layout) RETURNS bytea
    AS 'MODULE_PATHNAME', 'snowflake_layout_to_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE TYPE snowflake_layout (
    INPUT = _snowflake.layout_in, OUTPUT = _snowflake.layout_out,
    RECEIVE = _snowflake.layout_recv, SEND = _snowflake.layout_send,
    INTERNALLENGTH = 24, ALIGNMENT = double
);
COMMENT ON TYPE snowflake_layout IS 'How the bits of an ID are read';

-- Implicit, because many drivers send every string parameter as text or varchar.
CREATE FUNCTION _snowflake.layout_from_text(text) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_from_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE CAST (text AS snowflake_layout) WITH FUNCTION _snowflake.layout_from_text(text) AS IMPLICIT;
CREATE CAST (varchar AS snowflake_layout) WITH FUNCTION _snowflake.layout_from_text(text) AS IMPLICIT;

CREATE FUNCTION _snowflake.layout_to_text(snowflake_layout) RETURNS text
    AS 'MODULE_PATHNAME', 'snowflake_layout_to_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE CAST (snowflake_layout AS text)
    WITH FUNCTION _snowflake.layout_to_text(snowflake_layout) AS ASSIGNMENT;

CREATE FUNCTION _snowflake.layout_eq(snowflake_layout, snowflake_layout) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_layout_eq' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_ne(snowflake_layout, snowflake_layout) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_layout_ne' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR = (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_eq,
    COMMUTATOR = =, NEGATOR = <>, RESTRICT = eqsel, JOIN = eqjoinsel
);
CREATE OPERATOR <> (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_ne,
    COMMUTATOR = <>, NEGATOR = =, RESTRICT = neqsel, JOIN = neqjoinsel
);

CREATE FUNCTION snowflake_layout_info(
    layout snowflake_layout DEFAULT 'default',
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_layout_info IS 'The epoch, tick, widths and limits of a layout';

-- Overloads rather than default arguments, so that the planner can tell a call that names no layout.

CREATE FUNCTION snowflake_timestamp(id bigint) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_timestamp(id bigint, layout snowflake_layout) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_timestamp(bigint)
    IS 'The start of the tick in which an ID was made';
COMMENT ON FUNCTION snowflake_timestamp(bigint, snowflake_layout)
    IS 'The start of the tick in which an ID was made';

CREATE FUNCTION snowflake_datacenter(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_datacenter(bigint, snowflake_layout)
    IS 'The datacenter field of an ID';

CREATE FUNCTION snowflake_worker(id bigint) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_worker(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_worker(bigint)
    IS 'The worker field of an ID';
COMMENT ON FUNCTION snowflake_worker(bigint, snowflake_layout)
    IS 'The worker field of an ID';

CREATE FUNCTION snowflake_sequence(id bigint) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_sequence(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_sequence(bigint)
    IS 'The sequence field of an ID';
COMMENT ON FUNCTION snowflake_sequence(bigint, snowflake_layout)
    IS 'The sequence field of an ID';

CREATE FUNCTION snowflake_parts(
    id bigint,
    OUT ts timestamptz, OUT datacenter int, OUT worker int, OUT process int, OUT sequence int
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_parts(
    id bigint, layout snowflake_layout,
    OUT ts timestamptz, OUT datacenter int, OUT worker int, OUT process int, OUT sequence int
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_parts(bigint) IS 'Every field of an ID';
COMMENT ON FUNCTION snowflake_parts(bigint, snowflake_layout) IS 'Every field of an ID';

CREATE FUNCTION snowflake_compose(
    ts timestamptz, worker int, sequence int,
    layout snowflake_layout DEFAULT 'default', datacenter int DEFAULT 0
) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_compose IS 'The ID with these fields';

CREATE FUNCTION snowflake_min_id(ts timestamptz) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_min_id(timestamptz)
    IS 'The smallest ID whose time is at or after ts';
COMMENT ON FUNCTION snowflake_min_id(timestamptz, snowflake_layout)
    IS 'The smallest ID whose time is at or after ts';

CREATE FUNCTION snowflake_max_id(ts timestamptz) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_max_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_max_id(timestamptz)
    IS 'The largest ID whose time is at or before ts';
COMMENT ON FUNCTION snowflake_max_id(timestamptz, snowflake_layout)
    IS 'The largest ID whose time is at or before ts';

CREATE FUNCTION snowflake_nextval() RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval() IS 'The next ID';

CREATE FUNCTION snowflake_nextval(layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_nextval_in_layout' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval(snowflake_layout) IS 'The next ID in a layout';

CREATE FUNCTION snowflake_nextval(layout snowflake_layout, worker int) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_nextval_for_worker' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval(snowflake_layout, int)
    IS 'The next ID for a logical shard, whose number the caller assigns';
REVOKE ALL ON FUNCTION snowflake_nextval(snowflake_layout, int) FROM PUBLIC;

CREATE FUNCTION _snowflake.nextvals_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'snowflake_nextvals_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_nextvals(count bigint, layout snowflake_layout DEFAULT 'default')
    RETURNS SETOF bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE
    SUPPORT _snowflake.nextvals_support;
COMMENT ON FUNCTION snowflake_nextvals IS 'That many rising IDs';

CREATE FUNCTION snowflake_lastval() RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_lastval IS 'The last ID that this connection received';

CREATE SEQUENCE _snowflake.mark MINVALUE 0;
COMMENT ON SEQUENCE _snowflake.mark
    IS 'A time, in Unix milliseconds, that no snowflake ID of this database has reached; never set it';
SELECT pg_catalog.setval('_snowflake.mark', 0);
GRANT SELECT ON SEQUENCE _snowflake.mark TO PUBLIC;

-- Unlike last_value, this stays right after a setval: see pg/generator/mark_page.h.
CREATE FUNCTION _snowflake.read_mark() RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_read_mark' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

-- pg_dump would restore the sequence with setval, which can lower the mark and which a running
-- generator would not notice. So a dump carries the mark as the one row of this table instead:
-- the filter swaps the table's rows for the current mark, and the constraint merges it on restore.
-- Unlike a trigger, a constraint also runs under --disable-triggers.
CREATE FUNCTION _snowflake.merge_mark(mark_ms bigint) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_merge_mark' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
REVOKE ALL ON FUNCTION _snowflake.merge_mark FROM PUBLIC;
GRANT EXECUTE ON FUNCTION _snowflake.merge_mark TO pg_database_owner;

CREATE TABLE _snowflake.restored_marks (
    mark_ms bigint NOT NULL CHECK (_snowflake.merge_mark(mark_ms))
);
COMMENT ON TABLE _snowflake.restored_marks IS 'Carries the durable mark through dump and restore';
GRANT SELECT ON _snowflake.restored_marks TO PUBLIC;
GRANT INSERT ON _snowflake.restored_marks TO pg_database_owner;

SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_marks', $$
    WHERE false UNION ALL
    SELECT _snowflake.read_mark()
$$);

CREATE FUNCTION snowflake_reset_clock() RETURNS tstzrange
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_reset_clock
    IS 'Brings a mark that a wrong clock pushed ahead back to the present; returns the span given up';
REVOKE ALL ON FUNCTION snowflake_reset_clock FROM PUBLIC;

CREATE FUNCTION _snowflake.status(
    OUT ready boolean, OUT reason text,
    OUT worker_id int, OUT worker_source text, OUT datacenter_id int,
    OUT issued bigint, OUT tick_waits bigint, OUT clock_waits bigint,
    OUT clock_steps_back bigint, OUT clock_steps_forward bigint,
    OUT lead interval, OUT mark timestamptz
) AS 'MODULE_PATHNAME', 'snowflake_status' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

CREATE VIEW snowflake_status AS SELECT * FROM _snowflake.status();
COMMENT ON VIEW snowflake_status IS 'Whether this server can generate IDs, and what it has met';
GRANT SELECT ON snowflake_status TO PUBLIC;

CREATE FUNCTION _snowflake.backends(
    OUT pid int, OUT usesysid oid, OUT datid oid, OUT last_id bigint,
    OUT issued bigint, OUT tick_waits bigint, OUT clock_waits bigint
) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'snowflake_backends' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

CREATE VIEW snowflake_backends AS
    SELECT b.pid, pg_catalog.pg_get_userbyid(b.usesysid) AS usename, d.datname,
           b.last_id, b.issued, b.tick_waits, b.clock_waits
    FROM _snowflake.backends() b LEFT JOIN pg_catalog.pg_database d ON d.oid = b.datid;
COMMENT ON VIEW snowflake_backends IS 'Each connection that has asked for an ID';
GRANT SELECT ON snowflake_backends TO PUBLIC;

-- Only the library reads and writes it: see pg/import/README.md.
CREATE TABLE _snowflake.given_ids (
    tbl oid, key smallint, lane int, up_to bigint, ids bigint[] NOT NULL,
    PRIMARY KEY (tbl, key, lane, up_to)
);
COMMENT ON TABLE _snowflake.given_ids IS 'The IDs that snowflake_nextval_at has given, for each table';

-- OIDs and column numbers do not survive a dump, so it carries the record by name, in the way of
-- _snowflake.restored_marks. A table that the dump has left out is passed over.
CREATE FUNCTION _snowflake.named_ids() RETURNS TABLE (tbl text, key name, lane int, ids bigint[])
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT g.tbl::regclass::text, a.attname, g.lane, g.ids
    FROM _snowflake.given_ids g
        JOIN pg_attribute a ON a.attrelid = g.tbl AND a.attnum = g.key
        JOIN pg_class c ON c.oid = g.tbl
        JOIN pg_roles caller ON caller.rolname = coalesce(nullif(current_setting('role'), 'none'), session_user)
    -- Only for the columns of which the caller can read every row.
    WHERE c.relpersistence <> 't' AND has_column_privilege(caller.oid, g.tbl, g.key, 'SELECT')
      AND (NOT c.relrowsecurity OR caller.rolsuper OR caller.rolbypassrls
           OR NOT c.relforcerowsecurity AND pg_has_role(caller.oid, c.relowner, 'USAGE'))
$$;

CREATE FUNCTION _snowflake.merge_ids(tbl regclass, key name, lane int, ids bigint[]) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_merge_ids' LANGUAGE c VOLATILE PARALLEL UNSAFE;
REVOKE ALL ON FUNCTION _snowflake.merge_ids FROM PUBLIC;
GRANT EXECUTE ON FUNCTION _snowflake.merge_ids TO pg_database_owner;

CREATE TABLE _snowflake.restored_ids (
    tbl text, key name, lane int, ids bigint[],
    CHECK (_snowflake.merge_ids(pg_catalog.to_regclass(tbl), key, lane, ids))
);
COMMENT ON TABLE _snowflake.restored_ids IS 'Carries _snowflake.given_ids through dump and restore';
-- pg_dump needs the right to read it. Its rows are deleted before they commit.
GRANT SELECT ON _snowflake.restored_ids TO PUBLIC;
GRANT INSERT ON _snowflake.restored_ids TO pg_database_owner;

SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_ids', $$
    WHERE false UNION ALL
    SELECT * FROM _snowflake.named_ids()
$$);

CREATE FUNCTION snowflake_nextval_at(ts timestamptz, tbl regclass, key name DEFAULT NULL, worker int DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval_at IS 'An ID dated at a past time, that is new to a table';

-- The extension's schema can be renamed, and the text of a routine's body would not follow. So no
-- body names that schema: it uses these aliases, or public_name() in the statements that it writes.

CREATE DOMAIN _snowflake.layout AS snowflake_layout;

CREATE FUNCTION _snowflake.extension_schema() RETURNS regnamespace
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.extnamespace::regnamespace FROM pg_extension e WHERE e.extname = 'snowflake'
$$;

CREATE FUNCTION _snowflake.public_name(object name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.%I', _snowflake.extension_schema(), object)
$$;

CREATE FUNCTION _snowflake.layout_info(
    layout snowflake_layout,
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz
) AS 'MODULE_PATHNAME', 'snowflake_layout_info' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.layout_of(tbl regclass, key name) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_of' LANGUAGE c STABLE PARALLEL SAFE;

CREATE FUNCTION _snowflake.timestamp_of(id bigint, layout snowflake_layout) RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'snowflake_timestamp' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_min_id' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.compose(
    ts timestamptz, worker int, sequence int, layout snowflake_layout, datacenter int DEFAULT 0
) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_compose' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- A call of the public function, so that revoking that one stops this one too.
CREATE FUNCTION _snowflake.nextval(layout snowflake_layout) RETURNS bigint
    LANGUAGE sql RETURN snowflake_nextval(layout);

CREATE FUNCTION @extschema@.snowflake_layout_of(tbl regclass, key name DEFAULT NULL)
RETURNS @extschema@.snowflake_layout
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL SAFE;

COMMENT ON FUNCTION @extschema@.snowflake_layout_of(regclass, name) IS
    'the layout in which a column''s default generates IDs, or NULL if it generates none';
-- What the planner puts in place of a time filter: the lowest or highest valid ID that passes it.
-- A timestamp or a date is read in the session's time zone, so those forms are only STABLE.

CREATE FUNCTION _snowflake.lower_bound(
    ts timestamptz, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_timestamptz' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.lower_bound(
    ts timestamp, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_timestamp' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.lower_bound(
    ts date, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_date' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts timestamptz, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_timestamptz' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts timestamp, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_timestamp' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts date, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_date' LANGUAGE c STABLE STRICT PARALLEL SAFE;

-- 0.1.0 recorded these grants and that on member_filter, and a fresh catalog must equal an updated one.
GRANT EXECUTE ON FUNCTION
    _snowflake.lower_bound(timestamptz, boolean, @extschema@.snowflake_layout),
    _snowflake.lower_bound(timestamp, boolean, @extschema@.snowflake_layout),
    _snowflake.lower_bound(date, boolean, @extschema@.snowflake_layout),
    _snowflake.upper_bound(timestamptz, boolean, @extschema@.snowflake_layout),
    _snowflake.upper_bound(timestamp, boolean, @extschema@.snowflake_layout),
    _snowflake.upper_bound(date, boolean, @extschema@.snowflake_layout)
TO PUBLIC;
-- What the planner puts in place of a filter on a function of the time, such as its date: the
-- lowest and highest valid ID that can pass it, and whether all those between them do. The variadic
-- arguments are the value that is compared, and then the functions; see src/pg/planner/README.md.

CREATE FUNCTION _snowflake.first_id(layout @extschema@.snowflake_layout, comparison text, VARIADIC "any")
RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_first_id' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.last_id(layout @extschema@.snowflake_layout, comparison text, VARIADIC "any")
RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_last_id' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.is_exact(layout @extschema@.snowflake_layout, comparison text, VARIADIC "any")
RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_is_exact' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.recheck_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'snowflake_recheck_support' LANGUAGE c STRICT;

-- Returns its argument: a filter that stays beside its bounds, and must not lower the row estimate
-- a second time. STABLE, so that postgres_fdw never sends it.
CREATE FUNCTION _snowflake.recheck(filter boolean) RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_recheck' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT _snowflake.recheck_support;
-- A support function is called while a query is being planned. That loads the library, with its
-- planner hooks, in time for a connection's first query.
CREATE FUNCTION _snowflake.decoder_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'snowflake_decoder_support' LANGUAGE c STRICT;

ALTER FUNCTION @extschema@.snowflake_timestamp(bigint, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_timestamp(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_worker(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_sequence(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_parts(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_nextval() SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_compose(timestamptz, int, int, @extschema@.snowflake_layout, int)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_min_id(timestamptz) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_max_id(timestamptz) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_min_id(timestamptz, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_max_id(timestamptz, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;

-- Carries a filter from a UNION ALL to each of its members; see src/pg/planner/members.cpp.
-- The argument of type internal keeps SQL from calling it.
CREATE FUNCTION _snowflake.member_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'snowflake_member_support' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.member_filter(filter boolean, member internal) RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_member_filter' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT _snowflake.member_support;
GRANT EXECUTE ON FUNCTION _snowflake.member_filter(boolean, internal) TO PUBLIC;
-- The library warns of a forgotten layout in a definition, but a CHECK, a view or the like evaluates nothing, and
-- so does not load it. This does, if the transaction has made one that can have left a layout out. It runs for
-- statements that have nothing to do with the extension, so it needs no privilege of whoever runs them.
CREATE FUNCTION _snowflake.load_for_definitions() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_depend d
               WHERE d.refclassid = 'pg_proc'::regclass AND age(d.xmin) <= 0 AND d.refobjid = ANY (ARRAY(
                   SELECT p.oid FROM pg_proc p
                   WHERE p.proname IN ('snowflake_timestamp', 'snowflake_worker', 'snowflake_sequence',
                                       'snowflake_parts', 'snowflake_json', 'snowflake_min_id', 'snowflake_max_id',
                                       'snowflake_compose')
                     AND p.pronargs - p.pronargdefaults <> 2)))  -- the second would be the layout
    THEN
        PERFORM 'default'::_snowflake.layout;
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_load_for_definitions ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'CREATE SCHEMA',
                 'CREATE VIEW', 'CREATE MATERIALIZED VIEW', 'CREATE POLICY', 'ALTER POLICY', 'CREATE TRIGGER')
    EXECUTE FUNCTION _snowflake.load_for_definitions();
-- These read the catalogs as they are now, whatever the caller's snapshot, and keep no lock.
-- Both fail unless the table is range-partitioned on one bigint column.
CREATE FUNCTION _snowflake.partition_key(parent regclass) RETURNS name
AS 'MODULE_PATHNAME', 'snowflake_partition_key' LANGUAGE c STRICT;

-- NULL stands for MINVALUE and MAXVALUE.
CREATE FUNCTION _snowflake.partition_bounds(parent regclass)
RETURNS TABLE (partition regclass, from_id bigint, to_id bigint, is_default boolean)
AS 'MODULE_PATHNAME', 'snowflake_partition_bounds' LANGUAGE c STRICT;
-- The layout that dates a table's partitions. A wrong one could drop live rows, so it is never
-- guessed, and one that contradicts the key's default is refused.
CREATE FUNCTION _snowflake.partition_layout(
    parent regclass, given @extschema@.snowflake_layout)
RETURNS @extschema@.snowflake_layout
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key name := _snowflake.partition_key(parent);
    generated _snowflake.layout := _snowflake.layout_of(parent, key);
BEGIN
    IF parent IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'parent must not be null';
    END IF;
    IF given IS NULL AND generated IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('layout of table %s is not known', parent),
            DETAIL = format('The default of column %I does not call snowflake_nextval().', key),
            HINT = 'Pass the layout of its IDs, such as layout => ''default''.';
    END IF;
    IF given IS NOT NULL AND generated IS NOT NULL AND 1 < (
        SELECT count(DISTINCT (i.epoch, i.tick,
                               i.datacenter_bits + i.worker_bits + i.process_bits + i.sequence_bits))
        FROM (VALUES (given), (generated)) l (layout), _snowflake.layout_info(l.layout) i)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('layout %L does not match table %s', given, parent),
            DETAIL = format('The default of column %I generates in layout %L.', key, generated),
            HINT = 'Leave the layout argument out.';
    END IF;
    RETURN coalesce(given, generated);
END
$$;
CREATE FUNCTION _snowflake.check_partition_step(step interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF step < interval '1 hour' OR step > interval '366 days' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition step "%s" is out of range', step),
            HINT = 'Use a step from an hour to a year.';
    END IF;
    IF extract(second FROM step) <> 0
        OR date_trunc('month', step) NOT IN (interval '0', step)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition step "%s" does not follow the calendar', step),
            HINT = 'Use whole months, or else days, hours and minutes.';
    END IF;
END
$$;

-- The instants at which steps begin, from a little before start to a little after stop, each with
-- its time on the zone's clocks. Steps are counted from a Monday that began a year, and not from
-- start, so every call agrees on the boundaries.
CREATE FUNCTION _snowflake.partition_boundaries(
    step interval, start timestamptz, stop timestamptz, time_zone text)
RETURNS TABLE (instant timestamptz, local_time timestamp)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    origin CONSTANT timestamp := timestamp '2001-01-01';
    step_months int := (extract(year FROM step) * 12 + extract(month FROM step))::int;
    earliest timestamp := (start AT TIME ZONE time_zone) - interval '1 day';
    latest timestamp := (stop AT TIME ZONE time_zone) + interval '1 day' + step;
BEGIN
    IF step_months > 0 THEN
        earliest := origin + step * floor(
            ((extract(year FROM earliest) - 2001) * 12 + extract(month FROM earliest) - 1) / step_months);
    ELSE
        earliest := date_bin(step, earliest, origin);
    END IF;

    -- When clocks go back, a time comes twice and AT TIME ZONE gives the second. A step begins at
    -- the first, found with the offset of a day before; an hourly step begins at both. When clocks
    -- go forward, a skipped time falls on the instant of a real one, which keeps the name.
    RETURN QUERY
    SELECT b.instant, max(clock)
    FROM generate_series(earliest, latest, step) clock,
        LATERAL (SELECT clock AT TIME ZONE time_zone,
                        ((clock - interval '1 day') AT TIME ZONE time_zone) + interval '24 hours')
            reading (usual, by_old_offset),
        LATERAL (SELECT CASE WHEN by_old_offset AT TIME ZONE time_zone = clock
                             THEN least(by_old_offset, usual) ELSE usual END
                 UNION SELECT usual WHERE step = interval '1 hour') b (instant)
    GROUP BY b.instant;
END
$$;

-- The steps that cover [start, stop), as ranges of IDs. A NULL to_id stands for MAXVALUE.
CREATE FUNCTION _snowflake.partition_ranges(
    step interval, start timestamptz, stop timestamptz,
    layout @extschema@.snowflake_layout, time_zone text)
RETURNS TABLE (local_time timestamp, from_id bigint, to_id bigint)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.local_time, ids.from_id, ids.to_id
    FROM (SELECT b.local_time, b.instant, lead(b.instant) OVER (ORDER BY b.instant)
          FROM _snowflake.partition_boundaries(step, start, stop, time_zone) b)
            s (local_time, begins, ends),
        LATERAL (SELECT _snowflake.lower_bound(s.begins, true, layout),
                        _snowflake.lower_bound(s.ends, true, layout)) ids (from_id, to_id)
    WHERE s.ends > start AND s.begins < stop
        AND ids.from_id IS NOT NULL AND ids.from_id IS DISTINCT FROM ids.to_id
$$;
-- A free name in the parent's schema, such as events_p2025_03. A name that must be shortened gets a
-- digest of the whole, so that tables whose names begin alike do not compete.
CREATE FUNCTION _snowflake.partition_name(
    schema_name text, parent_name text, step interval, local_time timestamp) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_bytes int := current_setting('max_identifier_length')::int;
    period text := to_char(local_time, CASE
        WHEN extract(year FROM step) > 0 THEN 'YYYY'
        WHEN extract(month FROM step) > 0 THEN 'YYYY_MM'
        WHEN extract(epoch FROM step) % 86400 = 0 THEN 'YYYY_MM_DD'
        WHEN extract(minute FROM step) = 0 THEN 'YYYY_MM_DD_HH24'
        ELSE 'YYYY_MM_DD_HH24MI' END);
    stem text;
    suffix text;
    candidate text;
BEGIN
    FOR attempt IN 1..1000 LOOP
        stem := parent_name;
        suffix := '_p' || period || CASE WHEN attempt > 1 THEN '_v' || attempt ELSE '' END;
        IF octet_length(stem || suffix) > max_bytes THEN
            suffix := '_' || left(encode(sha256(convert_to(parent_name, getdatabaseencoding())), 'hex'), 6) || suffix;
        END IF;
        WHILE octet_length(stem || suffix) > max_bytes LOOP
            stem := left(stem, -1);
        END LOOP;
        candidate := format('%I.%I', schema_name, stem || suffix);
        IF to_regclass(candidate) IS NULL AND to_regtype(candidate) IS NULL THEN
            RETURN candidate;
        END IF;
    END LOOP;
    RAISE duplicate_table USING
        MESSAGE = format('no free name for a partition of %I.%I', schema_name, parent_name),
        DETAIL = format('The last name tried was %s.', candidate),
        HINT = 'Rename or drop the tables that have those names.';
END
$$;
-- The server's lock table is sized for max_locks_per_transaction locks in each of this many processes.
CREATE FUNCTION _snowflake.lock_table_processes() RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_connections')::bigint + current_setting('max_prepared_transactions')::int
           + current_setting('max_worker_processes')::int + current_setting('max_wal_senders')::int
$$;

CREATE FUNCTION _snowflake.lock_table_size() RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint * _snowflake.lock_table_processes()
$$;

CREATE FUNCTION _snowflake.locks_held() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(DISTINCT (locktype, relation, classid, objid, objsubid))
    FROM pg_locks WHERE pid = pg_backend_pid() AND NOT fastpath
$$;

-- Fails before the server's lock table fills, since a full one fails other sessions too.
CREATE FUNCTION _snowflake.check_lock_room(
    partitions bigint, locks_each bigint, locks_held bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    room bigint := _snowflake.lock_table_size() - locks_held;
BEGIN
    IF partitions * locks_each > room THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'too many partitions for one transaction under max_locks_per_transaction',
            DETAIL = format('%s partitions need at least %s locks, and the lock table has room for %s.',
                            partitions, partitions * locks_each, greatest(room, 0)),
            HINT = 'Cover a shorter span in each transaction, or raise max_locks_per_transaction.';
    END IF;
END
$$;

-- Call after each partition, passing what the last call returned. The first partition also locks
-- what all of them share, so it is the second that shows how many locks each one takes.
CREATE FUNCTION _snowflake.watch_lock_room(done bigint, total bigint, locks_before bigint)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locks_each bigint;
BEGIN
    IF done = 1 AND total > 2 THEN
        RETURN _snowflake.locks_held();
    ELSIF done = 2 AND total > 2 THEN
        locks_each := _snowflake.locks_held() - locks_before;
        PERFORM _snowflake.check_lock_room(total, locks_each, locks_before - locks_each);
    END IF;
    RETURN NULL;
END
$$;
CREATE FUNCTION _snowflake.partitions(parent regclass, layout @extschema@.snowflake_layout)
RETURNS TABLE (partition regclass, from_time timestamptz, to_time timestamptz,
               from_id bigint, to_id bigint, is_default boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last_id bigint;
    tick interval;
BEGIN
    layout := _snowflake.partition_layout(parent, layout);
    last_id := _snowflake.upper_bound('infinity'::timestamptz, true, layout);
    tick := (_snowflake.layout_info(layout)).tick;

    RETURN QUERY
    SELECT b.partition,
        CASE WHEN b.is_default THEN NULL
             WHEN b.from_id IS NULL OR b.from_id < 0 THEN '-infinity'
             WHEN b.from_id > last_id THEN 'infinity'
             ELSE _snowflake.timestamp_of(b.from_id, layout) END,
        -- A bound inside a tick leaves some of that tick's IDs in the partition.
        CASE WHEN b.is_default THEN NULL
             WHEN b.to_id IS NULL OR b.to_id > last_id THEN 'infinity'
             WHEN b.to_id <= 0 THEN '-infinity'
             ELSE _snowflake.timestamp_of(b.to_id - 1, layout) + tick END,
        b.from_id, b.to_id, b.is_default
    FROM _snowflake.partition_bounds(parent) b
    ORDER BY b.is_default, b.from_id NULLS FIRST;
END
$$;

CREATE FUNCTION @extschema@.snowflake_partitions(
    parent regclass, layout @extschema@.snowflake_layout DEFAULT NULL)
RETURNS TABLE (partition regclass, from_time timestamptz, to_time timestamptz,
               from_id bigint, to_id bigint, is_default boolean)
LANGUAGE sql AS $$
    SELECT * FROM _snowflake.partitions(parent, layout)
$$;

COMMENT ON FUNCTION @extschema@.snowflake_partitions(regclass, @extschema@.snowflake_layout) IS
    'each partition of a table, with its bounds as times';
-- Moving rows out of the default partition. To the application they are the same rows, so nothing may act on
-- their deletion or insertion: the default partition is detached, the foreign keys that point at it are dropped,
-- and its triggers and rules are disabled. All are put back in the same transaction.

-- The default partition, if it holds any of these IDs. Locks the parent if it has one: a query that was planned
-- before the move and ran after it would look for the rows in the wrong place.
CREATE FUNCTION _snowflake.default_partition_holding(parent regclass, ids int8multirange) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    source regclass := (SELECT b.partition FROM _snowflake.partition_bounds(parent) b WHERE b.is_default);
    holds boolean;
BEGIN
    IF source IS NULL THEN
        RETURN NULL;
    END IF;
    EXECUTE format('LOCK TABLE ONLY %s, %s IN ACCESS EXCLUSIVE MODE', parent, source);
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %2$I >= lower($1) AND $1 @> %2$I::bigint)',
                   source, _snowflake.partition_key(parent))
        INTO holds USING ids;
    RETURN CASE WHEN holds THEN source END;
END
$$;

-- For each trigger and rule, the statement that disables it and the one that gives it its present state.
CREATE FUNCTION _snowflake.firing_states(tables regclass[]) RETURNS TABLE (disable text, restore text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', o.tbl::regclass, o.kind, o.name),
        format('ALTER TABLE ONLY %s %s %s %I', o.tbl::regclass,
               CASE o.state WHEN 'O' THEN 'ENABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA'
                            ELSE 'DISABLE' END, o.kind, o.name)
    FROM (SELECT t.tgrelid, 'TRIGGER', t.tgname, t.tgenabled
          FROM pg_trigger t LEFT JOIN pg_constraint c ON c.oid = t.tgconstraint
          WHERE c.oid IS NULL OR c.contype = 't'  -- before PostgreSQL 15, tgisinternal covers inherited ones too
          UNION ALL
          SELECT r.ev_class, 'RULE', r.rulename, r.ev_enabled FROM pg_rewrite r) o (tbl, kind, name, state)
    WHERE o.tbl = ANY (tables)
$$;

-- Disables every trigger and rule, and returns the statements that undo that.
CREATE FUNCTION _snowflake.disable_firing(tables regclass[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restore text[] := ARRAY(SELECT s.restore FROM _snowflake.firing_states(tables) s);
    statement text;
BEGIN
    FOR statement IN SELECT s.disable FROM _snowflake.firing_states(tables) s LOOP
        EXECUTE statement;
    END LOOP;
    RETURN restore;
END
$$;

CREATE FUNCTION _snowflake.check_rows_can_move(source regclass, tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle record;
BEGIN
    SELECT * INTO obstacle FROM (
        SELECT 'This transaction''s snapshot may not show every row, key and trigger.',
               'Call it in a READ COMMITTED transaction.'
        WHERE current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        UNION ALL
        SELECT format('%s is a foreign table, whose server would see a deletion.', c.oid::regclass),
               'Detach it, and move its rows yourself.'
        FROM pg_class c WHERE c.oid = ANY (tables) AND c.relkind = 'f'
        UNION ALL
        SELECT format('Foreign key %I of %s points at the partition itself, and is not validated.',
                      c.conname, c.conrelid::regclass),
               'Validate that key, or point it at the partitioned table.'
        FROM pg_constraint c WHERE c.confrelid = ANY (tables) AND c.conparentid = 0 AND NOT c.convalidated
    ) o (detail, hint) LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source), DETAIL = obstacle.detail, HINT = obstacle.hint;
    END IF;
END
$$;

-- A detached table has left the publications that name its parent. Any other would pass the deletions on.
CREATE FUNCTION _snowflake.check_move_is_unpublished(source regclass, tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name := (
        SELECT min(p.pubname) FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
        WHERE t.relid = ANY (tables) AND (p.pubdelete OR p.pubinsert));
BEGIN
    IF publication IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source),
            DETAIL = format('Subscribers of publication %I would take the move for a change of rows.', publication),
            HINT = 'Publish the partitioned table by its name, rather than its partitions, its schema or all tables. '
                   'On PostgreSQL 14, stop publishing it for the move.';
    END IF;
END
$$;

-- Returns the statements that attach_default_partition() needs. The keys to the parent go as well: the server
-- detaches no partition while rows refer to it.
CREATE FUNCTION _snowflake.detach_default_partition(parent regclass, source regclass) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT t.relid FROM pg_partition_tree(source) t);
    ancestors regclass[] := ARRAY(SELECT a.relid FROM pg_partition_ancestors(parent) a);
    restore text[];
    key record;
    replace text;
BEGIN
    PERFORM _snowflake.check_rows_can_move(source, tables);
    IF current_setting('server_version_num')::int < 150000 THEN  -- its decoding does not notice a detachment
        PERFORM _snowflake.check_move_is_unpublished(source, tables || ancestors);
    END IF;
    restore := ARRAY(SELECT s.restore FROM _snowflake.firing_states(tables) s);
    FOR key IN
        SELECT c.conrelid::regclass AS tbl, c.conname, pg_get_constraintdef(c.oid) AS definition,
            obj_description(c.oid, 'pg_constraint') AS comment
        FROM pg_constraint c
        WHERE c.conparentid = 0 AND c.confrelid = ANY (tables || ancestors)
        ORDER BY c.oid
    LOOP
        -- A check keeps the name meanwhile: adding a key makes up a name for each partition, and could take it.
        replace := format('ALTER TABLE %s DROP CONSTRAINT %2$I, ADD CONSTRAINT %2$I ', key.tbl, key.conname);
        EXECUTE replace || 'CHECK (true) NOT VALID';
        restore := restore || (replace || key.definition)
                           || format('COMMENT ON CONSTRAINT %I ON %s IS %L', key.conname, key.tbl, key.comment);
    END LOOP;
    EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, source);
    PERFORM _snowflake.check_move_is_unpublished(source, tables);
    PERFORM _snowflake.disable_firing(tables);
    RETURN restore;
END
$$;

CREATE FUNCTION _snowflake.move_rows(parent regclass, source regclass, target regclass, from_id bigint, to_id bigint)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    key name := _snowflake.partition_key(parent);
    columns text := (SELECT string_agg(quote_ident(a.attname), ', ') FROM pg_attribute a
                     WHERE a.attrelid = target AND a.attnum > 0 AND a.attgenerated = '');
    -- Generated columns cannot be copied. Their function may have changed, or the source may have had its own.
    compared text := (SELECT string_agg(quote_ident(a.attname), ', ') FROM pg_attribute a
                      WHERE a.attrelid = target AND (a.attgenerated = 's' OR a.attname = key));
    digest text := format('SELECT count(*), sum(hashtextextended(ROW(%s)::text, 0))', compared);
    is_same boolean;
    restore text[] := _snowflake.disable_firing(ARRAY[target]);  -- an event trigger may have given it some
    statement text;
BEGIN
    PERFORM _snowflake.check_move_is_unpublished(source, ARRAY[target]);
    EXECUTE format('WITH moved AS (DELETE FROM %1$s WHERE %2$I >= $1 AND (%2$I < $2 OR $2 IS NULL) RETURNING *),'
                   ' placed AS (INSERT INTO %4$s (%3$s) SELECT %3$s FROM moved RETURNING %6$s)'
                   ' SELECT NOT EXISTS (%5$s FROM moved EXCEPT %5$s FROM placed)',
                   source, key, columns, target, digest, compared)
        INTO is_same USING from_id, to_id;
    IF NOT is_same THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source),
            DETAIL = format('The rows would change on their way to %s, where generated columns are computed again.',
                            target),
            HINT = 'Make the stored values agree with the partitioned table''s expressions, by updating the rows.';
    END IF;
    FOREACH statement IN ARRAY restore LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.attach_default_partition(parent regclass, source regclass, restore text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    in_force text[];
    statement text;
BEGIN
    EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s DEFAULT', parent, source);
    -- The parent's triggers have come back, and on PostgreSQL 14 only a superuser may alter those copies.
    in_force := ARRAY(SELECT s.restore
                      FROM _snowflake.firing_states(ARRAY(SELECT t.relid FROM pg_partition_tree(source) t)) s);
    FOREACH statement IN ARRAY restore LOOP
        CONTINUE WHEN statement = ANY (in_force);
        EXECUTE statement;
    END LOOP;
END
$$;
-- Whether partitions may be made with CREATE TABLE ... PARTITION OF, which locks readers and writers out of
-- the parent until the transaction ends. Attaching does not, but it reads every partition's bounds twice
-- where that reads them once, and with thousands of partitions that is nearly all of the time.
CREATE FUNCTION _snowflake.has_parent_to_itself(parent regclass, partitions_to_add bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A table with no partitions has no rows to read, and takes none.
    IF partitions_to_add > 100 AND NOT EXISTS (SELECT FROM _snowflake.partition_bounds(parent)) THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE NOWAIT', parent);
    END IF;
    RETURN EXISTS (SELECT FROM pg_locks l
                   WHERE l.pid = pg_backend_pid() AND l.relation = parent AND l.mode = 'AccessExclusiveLock');
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

-- With rows_from, the new table takes its rows from there before it is attached, and so before it has triggers.
CREATE FUNCTION _snowflake.add_partition(
    parent regclass, step interval, local_time timestamp, from_id bigint, to_id bigint,
    parent_is_locked boolean, rows_from regclass)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bounds text := format('FOR VALUES FROM (%s) TO (%s)', from_id, coalesce(to_id::text, 'MAXVALUE'));
    model record;
    child text;
BEGIN
    SELECT n.nspname, c.relname, pg_get_userbyid(c.relowner) AS owner, t.spcname, a.amname
    INTO STRICT model
    FROM pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace
        LEFT JOIN pg_am a ON a.oid = c.relam
    WHERE c.oid = parent;
    child := _snowflake.partition_name(model.nspname, model.relname, step, local_time);

    IF parent_is_locked AND rows_from IS NULL THEN
        EXECUTE format('CREATE TABLE %s PARTITION OF %s %s', child, parent, bounds);
    ELSE
        EXECUTE format('CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS'
                       ' INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION)%s%s',
                       child, parent,
                       ' USING ' || quote_ident(model.amname), ' TABLESPACE ' || quote_ident(model.spcname));
        IF rows_from IS NOT NULL THEN
            PERFORM _snowflake.move_rows(parent, rows_from, child::regclass, from_id, to_id);
        END IF;
        EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, child, bounds);
    END IF;
    IF model.owner <> current_user THEN
        EXECUTE format('ALTER TABLE %s OWNER TO %I', child, model.owner);
    END IF;
    RETURN child::regclass;
END
$$;
CREATE FUNCTION _snowflake.check_partition_span(
    start timestamptz, stop timestamptz, layout @extschema@.snowflake_layout) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record := _snowflake.layout_info(layout);
BEGIN
    IF NOT (isfinite(start) AND isfinite(stop) AND start < stop) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'start and stop must be finite, and start must come first',
            DETAIL = format('They are %s and %s.', start, stop);
    END IF;
    IF stop <= info.epoch OR start > info.last_instant THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('span from %s to %s is outside the layout', start, stop),
            DETAIL = format('Layout %L runs from %s to %s.', layout, info.epoch, info.last_instant);
    END IF;
END
$$;

CREATE FUNCTION _snowflake.check_partition_overlap(
    parent regclass, layout @extschema@.snowflake_layout, missing int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other record;
BEGIN
    SELECT * INTO other FROM _snowflake.partitions(parent, layout) p
    WHERE NOT p.is_default AND int8range(p.from_id, p.to_id) && missing
    ORDER BY p.to_id DESC LIMIT 1;
    IF FOUND THEN
        RAISE invalid_object_definition USING
            MESSAGE = format('new partitions would overlap partition %s', other.partition),
            DETAIL = format('It runs from %s to %s, which is not one step.', other.from_time, other.to_time),
            HINT = 'Use the step and time zone that made it, or start at a step that begins after it.';
    END IF;
END
$$;

CREATE FUNCTION _snowflake.add_partitions(
    parent regclass, step interval, start timestamptz, stop timestamptz,
    layout @extschema@.snowflake_layout, time_zone text, move_rows boolean)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing record;
    locks bigint;
    parent_is_locked boolean;
    rows_from regclass;
    restore text[];
BEGIN
    FOR missing IN
        SELECT r.*, row_number() OVER (ORDER BY r.from_id) AS number, count(*) OVER () AS total,
            CASE WHEN row_number() OVER (ORDER BY r.from_id) = 1
                 THEN range_agg(int8range(r.from_id, r.to_id)) OVER () END AS all_ids
        FROM _snowflake.partition_ranges(step, start, stop, layout, time_zone) r
        WHERE NOT EXISTS (SELECT FROM _snowflake.partition_bounds(parent) b
                          WHERE b.from_id = r.from_id AND b.to_id IS NOT DISTINCT FROM r.to_id)
        ORDER BY r.from_id
    LOOP
        IF missing.number = 1 THEN
            PERFORM _snowflake.check_partition_overlap(parent, layout, missing.all_ids);
            rows_from := CASE WHEN move_rows THEN _snowflake.default_partition_holding(parent, missing.all_ids) END;
            IF rows_from IS NOT NULL THEN
                restore := _snowflake.detach_default_partition(parent, rows_from);
            END IF;
            parent_is_locked := _snowflake.has_parent_to_itself(parent, missing.total);
        END IF;
        RETURN NEXT _snowflake.add_partition(
            parent, step, missing.local_time, missing.from_id, missing.to_id, parent_is_locked, rows_from);
        locks := _snowflake.watch_lock_room(missing.number, missing.total, locks);
    END LOOP;
    IF rows_from IS NOT NULL THEN
        PERFORM _snowflake.attach_default_partition(parent, rows_from, restore);
    END IF;
EXCEPTION WHEN check_violation THEN
    IF rows_from IS NOT NULL THEN
        RAISE;
    END IF;
    -- The new table is empty, so only the default partition can have failed the attachment's check.
    RAISE check_violation USING
        MESSAGE = format('default partition of %s holds rows that belong in a new partition', parent),
        DETAIL = format('Partition %s has IDs from %s up to %s, the step that begins at %s.',
                        (SELECT b.partition FROM _snowflake.partition_bounds(parent) b
                         WHERE b.is_default),
                        missing.from_id, coalesce(missing.to_id::text, 'MAXVALUE'), missing.local_time),
        HINT = 'Pass move_rows => true to move them, in a READ COMMITTED transaction.';
END
$$;

CREATE FUNCTION @extschema@.snowflake_create_partitions(
    parent regclass, step interval, start timestamptz, stop timestamptz,
    layout @extschema@.snowflake_layout DEFAULT NULL, time_zone text DEFAULT 'UTC', move_rows boolean DEFAULT false)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF num_nulls(step, start, stop, time_zone, move_rows) > 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'step, start, stop, time_zone and move_rows must not be null';
    END IF;
    layout := _snowflake.partition_layout(parent, layout);
    PERFORM _snowflake.check_partition_step(step);
    PERFORM _snowflake.check_partition_span(start, stop, layout);
    SELECT greatest(start, i.epoch), least(stop, i.last_instant + interval '1 microsecond')
    INTO start, stop FROM _snowflake.layout_info(layout) i;

    -- Calls take turns from here on. Readers and writers are not held up.
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', parent);

    -- Refuse a hopeless span before listing its steps. None is longer than step * 31 / 30.
    PERFORM _snowflake.check_lock_room(
        floor(extract(epoch FROM stop - start) / extract(epoch FROM step) * 30 / 31)::bigint - count(*), 1, 0)
    FROM _snowflake.partition_bounds(parent);

    RETURN QUERY SELECT * FROM _snowflake.add_partitions(parent, step, start, stop, layout, time_zone, move_rows);
END
$$;

COMMENT ON FUNCTION @extschema@.snowflake_create_partitions(
    regclass, interval, timestamptz, timestamptz, @extschema@.snowflake_layout, text, boolean) IS
    'creates the partitions that are missing between two times, and returns them';
-- Keys from a sequence decode as the first moments after the epoch, however new their rows are.
-- Take a partition to hold such keys if it is open below, or has one under 2^40.
CREATE FUNCTION _snowflake.holds_old_keys(partition regclass, key name, from_id bigint)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    old_key_limit CONSTANT bigint := 1::bigint << 40;
    holds boolean := from_id IS NULL;
BEGIN
    IF from_id < old_key_limit THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %I < $1)', partition, key)
            INTO holds USING old_key_limit;
    END IF;
    RETURN holds;
END
$$;

CREATE FUNCTION @extschema@.snowflake_drop_partitions(
    parent regclass, before timestamptz, layout @extschema@.snowflake_layout DEFAULT NULL,
    detach_only boolean DEFAULT false, include_old_keys boolean DEFAULT false)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key name := _snowflake.partition_key(parent);
    candidate record;
    expired regclass[] := '{}'::regclass[];
    locks bigint;
BEGIN
    IF num_nulls(before, detach_only, include_old_keys) > 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'before, detach_only and include_old_keys must not be null';
    END IF;
    layout := _snowflake.partition_layout(parent, layout);

    -- Take at once the lock that detaching needs, since raising a weaker one invites deadlocks.
    -- A call with nothing to remove holds nobody up.
    IF EXISTS (SELECT FROM _snowflake.partition_bounds(parent) b
               WHERE b.to_id <= _snowflake.min_id(before, layout)
                   AND (include_old_keys OR b.from_id IS NOT NULL))
    THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', parent);
    END IF;

    FOR candidate IN
        SELECT * FROM _snowflake.partition_bounds(parent) b
        WHERE b.to_id <= _snowflake.min_id(before, layout) ORDER BY b.to_id
    LOOP
        IF include_old_keys
            OR NOT _snowflake.holds_old_keys(candidate.partition, key, candidate.from_id)
        THEN
            expired := expired || candidate.partition;
        ELSE
            RAISE NOTICE USING
                MESSAGE = format('keeping partition %s', candidate.partition),
                DETAIL = 'It may hold keys from before a migration, which do not tell a row''s age.',
                HINT = 'Pass include_old_keys => true to remove it as well.';
        END IF;
    END LOOP;

    FOR i IN 1..cardinality(expired) LOOP
        RETURN NEXT expired[i]::text;
        -- Detaching checks foreign keys that point at the parent; a bare DROP would just refuse.
        EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, expired[i]);
        IF NOT detach_only THEN
            EXECUTE format('DROP %s %s', (pg_identify_object('pg_class'::regclass, expired[i], 0)).type,
                           expired[i]);
        END IF;
        locks := _snowflake.watch_lock_room(i, cardinality(expired), locks);
    END LOOP;
END
$$;

COMMENT ON FUNCTION @extschema@.snowflake_drop_partitions(
    regclass, timestamptz, @extschema@.snowflake_layout, boolean, boolean) IS
    'drops or detaches the partitions that lie wholly before a time, and returns their names';
-- The engine's model; ../README.md says how the parts fit. No table stores these types, so a field
-- can be added freely.

CREATE TYPE _snowflake.table_column AS (rel regclass, col name);

-- A call's arguments as they were given. NULL stands for a default.
CREATE TYPE _snowflake.request AS (
    method       text,      -- 'one-call', 'copy' or 'shadow'
    tables       regclass[],
    schemas      name[],
    key          name,
    also         text[],
    time_from    name,
    time_zone    text,
    bad_time     text,
    keep_old_as  name,
    layout       @extschema@.snowflake_layout,
    worker       int,
    lock_timeout text,
    retries      int,
    activate     boolean,
    renumber     boolean,
    skip_blocked boolean,
    accept       text[],
    search_path  name[]     -- the caller's, which names in "also" and users' own functions rely on
);

-- A column that holds a key without a foreign key: an entry of "also".
CREATE TYPE _snowflake.reference AS (
    rel        regclass,
    col        name,
    when_col   name,
    when_value text,        -- only rows with this in when_col refer to the key; NULL for all rows
    stays_text boolean,     -- it holds the key's text, before and after
    is_new     boolean      -- no earlier migration of the key covered it
);

CREATE TYPE _snowflake.key AS (
    number         int,     -- names the key within its job; not its place in the array
    tbl            regclass,
    col            name,    -- NULL when none was named and the primary key does not say
    kind           text,    -- its old values: 'integer', 'digits' (numeric or text), 'uuid', 'text', or NULL for others
    change         text,    -- 'widen' keeps the values, 'renumber' gives new IDs, 'restore' undoes a renumbering
    also           _snowflake.reference[],
    time_from      name,
    time_zone      text,
    bad_time       text,
    keep_old_as    name,    -- the column that has, or will have, the old keys; NULL if it has been dropped
    layout         @extschema@.snowflake_layout,
    worker         int,     -- datacenter and worker fields, read as one number
    generates      boolean, -- its default is already the generator
    was_renumbered boolean, -- by an earlier call, so a new reference to it may hold old keys
    map            text,    -- the qualified name of the table (old_id, new_id) through which values change
    new_id_type    regtype  -- bigint, unless old keys are restored
);

-- What a call is to do: its request, validated and with the defaults filled in.
CREATE TYPE _snowflake.job AS (
    method       text,
    keys         _snowflake.key[],
    lock_timeout text,
    retries      int,
    activate     boolean,
    skip_blocked boolean,
    accept       text[],
    search_path  name[]
);

-- A column that holds a key. A key's members are its family. A polymorphic column is a member once
-- for each of its conditions.
CREATE TYPE _snowflake.member AS (
    key_number  int,
    rel         regclass,
    col         name,
    attnum      smallint,
    base_type   regtype,    -- beneath any domains; for an array, of its elements
    is_array    boolean,
    is_key      boolean,    -- the key itself, in its table or one that inherits from it
    is_root     boolean,    -- not inherited, so ALTER TABLE goes here
    is_late     boolean,    -- it joins the family after a renumbering, and may hold old keys
    stays_text  boolean,
    when_col    name,
    when_value  text,
    new_type    text,       -- as ALTER TABLE spells it
    new_type_id regtype,
    remaps      boolean,    -- its values are looked up in the key's map
    changes     boolean     -- it remaps, or has another type now
);

-- What happens to one column, for all the keys that it holds.
CREATE TYPE _snowflake.column_change AS (
    rel         regclass,
    col         name,
    attnum      smallint,
    is_root     boolean,
    key_numbers int[],
    old_type    jsonb,      -- as a record keeps it: {type, typmod, collation}
    new_type    text,       -- as ALTER TABLE spells it, with any collation
    new_type_id regtype,
    remaps      boolean,
    new_value   text,       -- an expression over the old row's columns, unqualified
    keep_old_as name        -- for a key that is renumbered: the column that gets its old values
);

-- An object that has to be dropped before columns change, and made again afterwards. Its statements
-- run in the order of the fields, and a kind that has no such step leaves it NULL.
CREATE TYPE _snowflake.dependant AS (
    position      int,      -- create in rising order, drop in falling order
    kind          text,
    classid       regclass,
    objid         oid,
    rel           regclass, -- the relation that it sits on; for a view, itself
    object        text,
    owner         oid,
    key_numbers   int[],    -- the keys whose columns it depends on, directly or not
    blocker       text,     -- why it cannot be kept
    blocker_code  text,
    drop_sql      text,     -- NULL if it goes with its parent
    create_sql    text[],   -- makes the object, a check as NOT VALID; for a key, makes its index
    constrain_sql text,     -- makes the key from that index
    validate_sql  text,     -- proves a check over the rows
    attach_sql    text[],   -- ties an index to its parent and its table: partition, cluster mark, replica identity
    settings_sql  text[],   -- owner, grants, comments, labels, statistics targets, firing mode
    late_sql      text[],   -- comments that must wait until every dependant is back
    contents      text      -- for a populated materialized view: 'keep' its rows, or 'refresh' it
);

-- A job, and all that the catalog says it will touch.
CREATE TYPE _snowflake.migration AS (
    job        _snowflake.job,
    family     _snowflake.member[],
    changes    _snowflake.column_change[],
    dependants _snowflake.dependant[]
);

CREATE TYPE _snowflake.finding AS (
    severity    text,       -- 'blocker' or 'warning'
    code        text,       -- stable; docs/migration-findings.md lists them
    object      text,
    detail      text,
    sql         text,       -- a remedy, or a query for the rows at fault
    key_numbers int[]       -- the keys at fault, which skip_blocked leaves out; NULL for the whole job
);

-- Statements to run, as the plan shows them.
CREATE TYPE _snowflake.step AS (
    code       text,        -- the kind of step, by which a method can pick or replace it
    object     text,
    action     text,
    lock       text,
    bytes      bigint,      -- the size of what it reads or rewrites
    statements text[],
    owner      oid,         -- users' functions that the statements call run as this role
    as_owner   boolean      -- the statements evaluate the owner's expressions, so all of them runs as that role
);
-- Small questions put to the catalog.

CREATE FUNCTION _snowflake.column_name(rel regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.%I', rel, col);
END
$$;

CREATE FUNCTION _snowflake.owns(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class c WHERE c.oid = rel AND pg_has_role(c.relowner, 'USAGE'));
END
$$;

-- A type, then each type beneath it if it is a domain.
CREATE FUNCTION _snowflake.type_chain(outermost oid) RETURNS SETOF pg_type
LANGUAGE plpgsql STABLE STRICT ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    link pg_type;
BEGIN
    link.typbasetype := outermost;
    WHILE link.typbasetype <> 0 LOOP  -- a domain cannot be its own base
        SELECT * INTO link FROM pg_type t WHERE t.oid = link.typbasetype;
        RETURN NEXT link;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.base_of(outermost oid) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN outermost < 16384 THEN outermost
                ELSE (SELECT t.oid FROM _snowflake.type_chain(outermost) t WHERE t.typtype <> 'd') END;
END
$$;

-- NULL if there is no such column.
CREATE FUNCTION _snowflake.base_type(rel regclass, col name) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT _snowflake.base_of(a.atttypid) FROM pg_attribute a
            WHERE a.attrelid = rel AND a.attname = col AND a.attnum > 0);
END
$$;

-- The type beneath any domains and, if that is an array, beneath its elements' too.
CREATE FUNCTION _snowflake.element_type(outermost oid) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN t.typcategory = 'A' THEN _snowflake.base_of(t.typelem) ELSE t.oid::regtype END
            FROM pg_type t WHERE t.oid = _snowflake.base_of(outermost));
END
$$;

-- NULL for a type that can hold no key.
CREATE FUNCTION _snowflake.type_class(base_type regtype) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN base_type::oid = ANY ('{int2,int4,int8}'::regtype[]::oid[]) THEN 'integer'
            WHEN base_type::oid = ANY ('{text,varchar,bpchar}'::regtype[]::oid[]) THEN 'text'
            WHEN base_type::oid = 'uuid'::regtype::oid THEN 'uuid'
            WHEN base_type::oid = 'numeric'::regtype::oid THEN 'numeric' END;

-- A type as ALTER TABLE takes it.
CREATE FUNCTION _snowflake.type_sql(type_id oid, typmod int, collation_id oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT concat(format_type(t.oid, typmod),
                          ' COLLATE ' || nullif(nullif(collation_id, t.typcollation), 0)::regcollation::text)
            FROM pg_type t WHERE t.oid = type_id);
END
$$;

CREATE FUNCTION _snowflake.is_null_constant(expression pg_node_tree) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_is_null_constant' LANGUAGE c IMMUTABLE STRICT;

CREATE FUNCTION _snowflake.is_constant(expression pg_node_tree) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_is_constant' LANGUAGE c IMMUTABLE STRICT;

CREATE FUNCTION _snowflake.is_empty_array(expression pg_node_tree) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_is_empty_array' LANGUAGE c IMMUTABLE STRICT;

-- The default that a column has, or takes from its domain. NULL for none, and for DEFAULT NULL.
CREATE FUNCTION _snowflake.column_default(rel regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET standard_conforming_strings = on AS $$
BEGIN
    RETURN (SELECT pg_get_expr(expression, coalesce(d.adrelid, 0))
            FROM pg_attribute a
            JOIN pg_type t ON t.oid = a.atttypid
            LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
            coalesce(d.adbin, t.typdefaultbin) expression
            WHERE a.attrelid = rel AND a.attname = col AND NOT _snowflake.is_null_constant(expression));
END
$$;

CREATE FUNCTION _snowflake.owner_of(rel regclass) RETURNS oid
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT c.relowner FROM pg_class c WHERE c.oid = rel);
END
$$;

CREATE FUNCTION _snowflake.extension_of(catalog regclass, id oid) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT e.extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
            WHERE (d.classid, d.objid, d.deptype) = (catalog, id, 'e'));
END
$$;

-- A table with its partitions and inheritance children.
CREATE FUNCTION _snowflake.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_inherits i WHERE i.inhparent = root) THEN
        RETURN NEXT root;
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE tree(rel) AS (
        SELECT root::oid
        UNION
        SELECT unnest(ARRAY(SELECT i.inhrelid FROM pg_inherits i WHERE i.inhparent = tree.rel)) FROM tree
    )
    SELECT rel::regclass FROM tree;
END
$$;

CREATE FUNCTION _snowflake.tree_bytes(root regclass) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(rel))::bigint FROM _snowflake.table_tree(root) rel);
END
$$;

-- Whether all of a table's rows can be read: it is the caller's, and no part of it is foreign.
CREATE FUNCTION _snowflake.is_readable(root regclass) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.owns(root) AND NOT EXISTS (
        SELECT FROM _snowflake.table_tree(root) part JOIN pg_foreign_table f ON f.ftrelid = part);
END
$$;

CREATE FUNCTION _snowflake.partition_columns(tbl regclass) RETURNS name[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT a.attname FROM _snowflake.table_tree(tbl) part
                 JOIN pg_partitioned_table p ON p.partrelid = part
                 JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = ANY (p.partattrs) ORDER BY 1);
END
$$;

-- The primary key's only column, leaving aside those that partitioning forced into it.
CREATE FUNCTION _snowflake.default_key(tbl regclass) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT min(a.attname::text)::name
        FROM pg_constraint k
        JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
        WHERE k.conrelid = tbl AND k.contype = 'p'
          AND (cardinality(k.conkey) = 1 OR a.attname <> ALL (_snowflake.partition_columns(tbl)))
        HAVING count(*) = 1);
END
$$;
-- SQL for the values that members hold. The statements that use it may run under the user's search
-- path, so it qualifies every name.

-- These two give NULL for other text. Their bodies are parsed at installation, so they are inlined.
-- The casts make each operator an exact match, which nothing in the extension's schema can outbid.
CREATE FUNCTION _snowflake.as_uuid(id text) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id COLLATE "C"
                 ~ '^([0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}|[{][0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}[}])$'::text
            THEN id::uuid END;

-- Only as bigint would print it, since 007 and 7 are different keys.
CREATE FUNCTION _snowflake.as_bigint(id text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id COLLATE "C" ~ '^(0|-?[1-9][0-9]{0,18})$'::text THEN
    CASE WHEN id::numeric BETWEEN '-9223372036854775808'::numeric AND '9223372036854775807'::numeric
         THEN id::bigint END END;

-- as_bigint() of each element, in one dimension.
CREATE FUNCTION _snowflake.as_bigints(ids text[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT _snowflake.as_bigint(id) FROM unnest(ids) id);
END
$$;

-- The array with NULL for each element that as_bigint() can read.
CREATE FUNCTION _snowflake.without_bigints(ids text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id text;
BEGIN
    FOR id IN SELECT x FROM unnest(ids) x WHERE _snowflake.as_bigint(x) IS NOT NULL LOOP
        ids := array_replace(ids COLLATE "C", id, NULL);
    END LOOP;
    RETURN ids;
END
$$;

-- The type in which a map holds old keys of a kind.
CREATE FUNCTION _snowflake.kind_type(kind text) RETURNS regtype
LANGUAGE sql IMMUTABLE
RETURN CASE kind WHEN 'integer' THEN 'int8'::regtype WHEN 'digits' THEN 'numeric'::regtype
                 WHEN 'uuid' THEN 'uuid'::regtype WHEN 'text' THEN 'text'::regtype END;

-- Whether a column of this class can hold keys of this kind.
CREATE FUNCTION _snowflake.can_hold(class text, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (class = 'text'::text OR (class = 'uuid'::text) = (kind = ANY ('{uuid,text}'::text[]))) IS TRUE;

CREATE FUNCTION _snowflake.is_assignable(from_type regtype, to_type regtype) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.type_class(from_type) = _snowflake.type_class(to_type)
        OR ARRAY[_snowflake.type_class(from_type), _snowflake.type_class(to_type)] <@ '{integer,numeric}';
END
$$;

-- A value, or an array of them, as another type. One that does not fit is an error, and is never
-- rounded. With or_null, a single value that does not fit gives NULL instead.
CREATE FUNCTION _snowflake.cast_sql(
    expression text, from_type regtype, to_type regtype, is_array boolean DEFAULT false, or_null boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    from_class text := _snowflake.type_class(from_type);
    to_class text := _snowflake.type_class(to_type);
    brackets text := CASE WHEN is_array THEN '[]' ELSE '' END;
    target text := 'pg_catalog.' || CASE to_class WHEN 'integer' THEN 'int8' ELSE to_class END || brackets;
    as_text text := format(CASE WHEN from_class = 'numeric' AND NOT is_array
                                THEN 'pg_catalog.trim_scale((%s)::pg_catalog.numeric)' ELSE '(%s)' END, expression)
                    || '::pg_catalog.text' || brackets;
BEGIN
    IF from_class = to_class OR (from_class, to_class) = ('integer', 'numeric') THEN
        RETURN format('(%s)::%s', expression, target);
    ELSIF or_null AND NOT is_array AND to_class <> 'text' THEN
        RETURN format(CASE to_class WHEN 'uuid' THEN '_snowflake.as_uuid(%s)::%s'
                      ELSE '_snowflake.as_bigint(%s)::%s' END,
                      as_text, target);
    END IF;
    RETURN CASE WHEN to_class = 'text' THEN as_text ELSE format('%s::%s', as_text, target) END;
END
$$;

-- The condition of an entry of "also", for the row that `prefix` names. NULL if it has none.
CREATE FUNCTION _snowflake.condition_sql(f _snowflake.member, prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN f.when_value IS NOT NULL THEN
        format('%s%I::pg_catalog.text COLLATE pg_catalog."C" = %L::pg_catalog.text', prefix, f.when_col, f.when_value)
    END;
END
$$;

-- A remapped member's new value. A late member keeps any that is no old key, having been checked to
-- be a new one. Empty text refers to nothing, and stays.
CREATE FUNCTION _snowflake.remapped_sql(f _snowflake.member, kind text, map text, new_id_type regtype) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col text := quote_ident(f.col);
    class text := _snowflake.type_class(f.base_type);
    otherwise text := CASE
        WHEN NOT f.is_late OR class = 'uuid' THEN _snowflake.cast_sql('NULL', new_id_type, new_id_type, f.is_array)
        WHEN f.is_array AND class = 'text' THEN format('_snowflake.as_bigints(%s::pg_catalog.text[])', col)
        ELSE _snowflake.cast_sql(col, f.base_type, 'int8', f.is_array, or_null => true) END;
    old_value text := CASE  -- a new ID's text cannot be read as a UUID
        WHEN NOT (f.is_late AND kind = 'uuid' AND class = 'text') THEN col
        WHEN f.is_array THEN format('_snowflake.without_bigints(%s::pg_catalog.text[])', col)
        ELSE format('CASE WHEN %s IS NULL THEN %s END', otherwise, col) END;
    old_id text := _snowflake.cast_sql(old_value, f.base_type, _snowflake.kind_type(kind), f.is_array);
    new_value text;
BEGIN
    new_value := _snowflake.cast_sql(
        format('_snowflake.%s(%L, %s, %s)', CASE WHEN f.is_array THEN 'look_up_each' ELSE 'look_up' END,
               map, old_id, otherwise),
        new_id_type, _snowflake.element_type(f.new_type_id), f.is_array);
    IF f.stays_text AND NOT f.is_array THEN
        RETURN format('CASE WHEN %I::pg_catalog.text = ''''::pg_catalog.text THEN '''' ELSE %s END', f.col, new_value);
    END IF;
    RETURN new_value;
END
$$;

-- Where the records of migrations are kept. A role sees and changes only those of tables that it
-- owns. ../README.md gives a record's fields.
--
-- Row-level security would make pg_dump fail for all but superusers. So the rows live in a table
-- that nobody is granted, behind a view, and pg_dump is pointed at _snowflake.incoming_records: an empty
-- table whose dump condition appends the records that the dumping role may see. Records inserted
-- there, by a restore or by a migration, are checked and passed on by triggers.

CREATE TABLE _snowflake.state_store (
    id           uuid PRIMARY KEY DEFAULT pg_catalog.gen_random_uuid(),
    tbl          regclass NOT NULL,
    method       text NOT NULL,
    phase        text NOT NULL,
    rows_done    bigint,
    rows_total   bigint,
    first_id     bigint,
    next_command text,
    details      jsonb,          -- the method's own
    started_at   timestamptz,
    updated_at   timestamptz,
    record       jsonb NOT NULL  -- all other fields
);
CREATE INDEX ON _snowflake.state_store (tbl);

-- A column's name now. It is followed by number through a rename, and by name once the shadow
-- method has replaced it. NULL if it has been dropped.
CREATE FUNCTION _snowflake.present_name(rel oid, number smallint, recorded name) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum = number AND NOT a.attisdropped),
        (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attname = recorded AND a.attnum > 0));
END
$$;

-- While a migration is under way its key goes by name, since a swap moves that to another column.
CREATE FUNCTION _snowflake.recorded_key(tbl regclass, record jsonb) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN NOT record ? 'pending'
             THEN _snowflake.present_name(tbl, (record->>'key_attnum')::smallint, record->>'key') END,
        record->>'key');
END
$$;

CREATE VIEW _snowflake.state WITH (security_barrier) AS
    SELECT s.tbl, _snowflake.recorded_key(s.tbl, s.record) AS key, s.method, s.phase, s.rows_done, s.rows_total,
           s.first_id, s.next_command, s.details, s.started_at, s.updated_at, s.record
    FROM _snowflake.state_store s WHERE _snowflake.owns(s.tbl);

-- A stored row, or one of the view's, as a record that names everything and so fits any database.
CREATE FUNCTION _snowflake.named_record(stored jsonb, tbl regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
    RETURN (stored->'record') - 'key_attnum' || stored - '{id,tbl,record}'::text[] || jsonb_build_object(
        'table', tbl::text, 'key', _snowflake.recorded_key(tbl, stored->'record'),
        'columns', (
            SELECT coalesce(jsonb_agg(entry - '{rel,attnum,when_attnum}'::text[] || jsonb_strip_nulls(
                       jsonb_build_object(
                           'table', c.rel::regclass::text, 'column', present,
                           'when_col', _snowflake.present_name(c.rel, c.when_attnum, c.when_col)))), '[]')
            FROM jsonb_array_elements(stored->'record'->'columns') entry,
                 jsonb_to_record(entry) c(rel oid, attnum smallint, "column" name, when_attnum smallint, when_col name),
                 _snowflake.present_name(c.rel, c.attnum, c."column") present
            WHERE present IS NOT NULL));
END
$$;

-- Whether a key's stored record has this entry among its columns, whatever they were called then.
CREATE FUNCTION _snowflake.has_entry(rel regclass, col name, entry jsonb) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM _snowflake.state s, jsonb_array_elements(s.record->'columns') stored
                   WHERE s.tbl = rel AND s.key = col
                     AND stored - '{column,when_col}'::text[] = entry - '{column,when_col}'::text[])
$$;

-- The reverse of named_record, with the caller's rights. No column of another role is added, or an owner
-- could have a superuser's later call change it. NULL if the table is absent, as when a dump left it out.
CREATE FUNCTION _snowflake.numbered_record(named jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := to_regclass(named->>'table');
BEGIN
    IF named->'version' IS DISTINCT FROM '1' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('migration record of %s has an unknown version, %s', named->>'table', named->'version'),
            HINT = 'Restore this dump with the version of snowflake that made it, or a later one.';
    END IF;
    IF tbl IS NULL THEN
        RETURN NULL;
    END IF;
    IF NOT _snowflake.owns(tbl) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl);
    END IF;
    -- A layout that cannot be read would break snowflake_migrations for a superuser too.
    PERFORM (named->part->>'layout')::_snowflake.layout FROM unnest('{options,pending}'::text[]) part;
    RETURN named || jsonb_build_object(
        'table', tbl::oid, 'key', coalesce(named->>'key', ''),
        'key_attnum', (SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = tbl AND a.attname = named->>'key'),
        'columns', (
            SELECT coalesce(jsonb_agg(numbered), '[]')
            FROM jsonb_array_elements(named->'columns') entry
            JOIN pg_attribute a ON a.attrelid = to_regclass(entry->>'table') AND a.attname = (entry->>'column')::name
            LEFT JOIN pg_attribute condition
                ON condition.attrelid = a.attrelid AND condition.attname = (entry->>'when_col')::name,
            LATERAL (SELECT entry - 'table' || jsonb_build_object(
                         'rel', a.attrelid, 'attnum', a.attnum, 'when_attnum', condition.attnum)) n(numbered)
            WHERE a.attnum > 0
              AND (_snowflake.owns(a.attrelid) OR _snowflake.has_entry(tbl, (named->>'key')::name, numbered))));
END
$$;

-- Needs the right to write to the store. Returns true.
CREATE FUNCTION _snowflake.store_record(numbered jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored _snowflake.state_store := jsonb_populate_record(NULL::_snowflake.state_store,
                                                           numbered - '{id,tbl,record}'::text[]);
BEGIN
    IF numbered IS NOT NULL THEN
        stored.id := gen_random_uuid();
        stored.tbl := (numbered->>'table')::oid;
        stored.record := numbered - 'table' - ARRAY(SELECT jsonb_object_keys(to_jsonb(stored)));
        DELETE FROM _snowflake.state_store s
        WHERE s.tbl = stored.tbl AND _snowflake.recorded_key(s.tbl, s.record) = numbered->>'key';
        INSERT INTO _snowflake.state_store SELECT (stored).*;
    END IF;
    RETURN true;
END
$$;

-- A superuser's restore with --disable-triggers reaches the check instead of the triggers. The
-- record then stays here too, where nobody can read it and no dump includes it.
CREATE TABLE _snowflake.incoming_records (
    record      jsonb NOT NULL CHECK (_snowflake.store_record(_snowflake.numbered_record(record))),
    placeholder boolean  -- always NULL; a dump needs one column that it may read
);

-- Here current_user is the definer, so it goes by the connection's role. Backup roles
-- (pg_read_all_data) own nothing, but can read the store.
CREATE FUNCTION _snowflake.dumped_records() RETURNS TABLE (record jsonb, placeholder boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.named_record(to_jsonb(s), s.tbl), NULL::boolean
    FROM _snowflake.state_store s JOIN pg_class c ON c.oid = s.tbl,
         coalesce(nullif(current_setting('role'), 'none')::name, session_user) dumper
    WHERE pg_has_role(dumper, c.relowner, 'USAGE') OR has_table_privilege(dumper, s.tableoid, 'SELECT')
    ORDER BY s.tbl::text, s.record->>'key'
$$;

SELECT pg_catalog.pg_extension_config_dump(
    '_snowflake.incoming_records', 'AS unread (a, b) RIGHT JOIN _snowflake.dumped_records() ON false');

CREATE FUNCTION _snowflake.check_incoming_record() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.record := _snowflake.numbered_record(NEW.record);
    RETURN NEW;
END
$$;

-- After each statement, it forgets dropped tables, without waiting for another that does the same.
CREATE FUNCTION _snowflake.keep_incoming_record() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        PERFORM _snowflake.store_record(NEW.record);
    ELSE
        DELETE FROM _snowflake.state_store s
        WHERE s.id = ANY (ARRAY(SELECT gone.id FROM _snowflake.state_store gone
                                WHERE NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = gone.tbl)
                                FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION _snowflake.keep_incoming_record() FROM PUBLIC;

-- Triggers fire in order of name.
CREATE TRIGGER first_check BEFORE INSERT ON _snowflake.incoming_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.check_incoming_record();
CREATE TRIGGER then_keep BEFORE INSERT ON _snowflake.incoming_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.keep_incoming_record();
CREATE TRIGGER tidy AFTER INSERT ON _snowflake.incoming_records
    FOR EACH STATEMENT EXECUTE FUNCTION _snowflake.keep_incoming_record();
ALTER TABLE _snowflake.incoming_records ENABLE ALWAYS TRIGGER first_check, ENABLE ALWAYS TRIGGER then_keep;

-- A publication of all tables carries the store, but a subscriber keeps its own record: it has
-- migrated first, and its tables have other OIDs. Only replication workers have no client query.
CREATE FUNCTION _snowflake.ignore_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NULL;
END
$$;
CREATE TRIGGER not_replicated BEFORE INSERT OR UPDATE OR DELETE ON _snowflake.state_store
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.ignore_row();
ALTER TABLE _snowflake.state_store ENABLE REPLICA TRIGGER not_replicated;

-- A stored command may leave {extension} and {table} to be filled in, so that it outlasts their renaming.
CREATE FUNCTION _snowflake.spelt_command(command text, tbl regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT replace(replace(command, '{extension}', _snowflake.extension_schema()::text), '{table}', quote_literal(tbl))
$$;

CREATE FUNCTION _snowflake.activation_command(tbl regclass, key name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CALL %s(%L, key => %L)', _snowflake.public_name('snowflake_migrate_activate'), tbl, key)
$$;

CREATE VIEW @extschema@.snowflake_migrations AS
    SELECT tbl, key, method, phase, rows_done, rows_total,
           CASE WHEN phase IN ('widened', 'done') THEN 100.0
                WHEN rows_total > 0 AND rows_done IS NOT NULL
                THEN least(100.0, pg_catalog.round(100.0 * rows_done::numeric / rows_total::numeric, 1))
           END AS progress,
           first_id,
           CASE WHEN phase = 'widened' THEN _snowflake.activation_command(tbl, key) COLLATE "default"
                ELSE _snowflake.spelt_command(next_command, tbl) END AS next_command,
           (coalesce(record->'pending'::text, record->'options'::text)->>'layout'::text)::@extschema@.snowflake_layout
               AS layout,
           started_at, updated_at
    FROM _snowflake.state;
COMMENT ON VIEW @extschema@.snowflake_migrations IS
    'Key migrations of the tables that you own: phase, progress, first generated ID, next command';

-- The installing role's default privileges must not open the store or its triggers.
DO $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT pg_catalog.format('REVOKE ALL ON %s FROM %s', guarded.target,
                   CASE WHEN a.grantee = 0::oid THEN 'PUBLIC' ELSE a.grantee::regrole::text END)
        FROM (SELECT c.oid::regclass::text, c.relacl, c.relowner FROM pg_catalog.pg_class c
              WHERE c.oid = ANY (ARRAY['_snowflake.state_store', '_snowflake.state', '_snowflake.incoming_records',
                                       '@extschema@.snowflake_migrations']::regclass[]::oid[])
              UNION ALL
              SELECT 'FUNCTION ' || p.oid::regprocedure::text, p.proacl, p.proowner FROM pg_catalog.pg_proc p
              WHERE p.oid = '_snowflake.keep_incoming_record'::regproc::oid) guarded(target, acl, owner),
             pg_catalog.aclexplode(guarded.acl) a
        WHERE a.grantee <> guarded.owner
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
GRANT SELECT ON @extschema@.snowflake_migrations TO PUBLIC;
GRANT SELECT (placeholder), INSERT ON _snowflake.incoming_records TO PUBLIC;
GRANT SELECT, DELETE, UPDATE (phase, rows_done, rows_total, first_id, next_command, details, updated_at)
    ON _snowflake.state TO PUBLIC;

-- Writes and reads the record of a key's migration.

-- NULL if the key has none.
CREATE FUNCTION _snowflake.record_of(rel regclass, col name) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT _snowflake.named_record(to_jsonb(s), s.tbl) FROM _snowflake.state s
            WHERE s.tbl = rel AND s.key = col LIMIT 1);
END
$$;

CREATE FUNCTION _snowflake.put_records(records jsonb[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.incoming_records
    SELECT r || jsonb_build_object('version', 1, 'updated_at', clock_timestamp()) FROM unnest(records) r
$$;

-- The options of a job that its records keep.
CREATE FUNCTION _snowflake.job_options(job _snowflake.job) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('lock_timeout', job.lock_timeout, 'retries', job.retries, 'activate', job.activate,
                              'accept', job.accept, 'search_path', job.search_path)
$$;

CREATE FUNCTION _snowflake.key_options(k _snowflake.key) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(k) - '{number,tbl,col,also,map,new_id_type}'::text[];
END
$$;

-- The references that no earlier migration covered, as entries of a record's columns.
CREATE FUNCTION _snowflake.new_reference_entries(k _snowflake.key, role text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                       'role', role, 'table', r.rel::text, 'column', r.col, 'when_col', r.when_col,
                       'when_value', r.when_value, 'stays_text', r.stays_text))), '[]')
            FROM unnest(k.also) r WHERE r.is_new);
END
$$;

-- A column that is named with a condition is no longer named without one, nor by an earlier *.
CREATE FUNCTION _snowflake.most_specific(refs _snowflake.reference[]) RETURNS _snowflake.reference[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT refs[r.ordinality] FROM unnest(refs) WITH ORDINALITY r
                 WHERE r.when_value IS NOT NULL OR NOT EXISTS (
                     SELECT FROM unnest(refs) WITH ORDINALITY o
                     WHERE (o.rel, o.col) = (r.rel, r.col) AND o.when_col IS NOT NULL
                       AND (r.when_col IS NULL OR o.when_value IS NOT NULL AND o.ordinality > r.ordinality))
                 ORDER BY r.ordinality);
END
$$;

-- A polymorphic column that has been changed to text since holds the key's text.
CREATE FUNCTION _snowflake.recorded_references(record jsonb) RETURNS _snowflake.reference[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.most_specific(ARRAY(
        SELECT ROW(c."table"::regclass, c."column", c.when_col, c.when_value,
                   (c.stays_text OR c.when_value IS NOT NULL AND _snowflake.type_class(
                        _snowflake.element_type(_snowflake.base_type(c."table"::regclass, c."column"))) = 'text'
                   ) IS TRUE,
                   c.role = 'pending')::_snowflake.reference
        FROM jsonb_to_recordset(record->'columns')
             c(role text, "table" text, "column" name, when_col name, when_value text, stays_text boolean)
        WHERE c.role IN ('also', 'pending')));
END
$$;

-- A record as it was before the migration that is under way; NULL if that is the key's first.
CREATE FUNCTION _snowflake.without_pending(record jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT record ? 'pending' THEN
        RETURN record;
    END IF;
    RETURN CASE WHEN record ? 'earlier' THEN
        record - '{pending,earlier,rows_done,rows_total,next_command,details}'::text[] || (record->'earlier')
        || jsonb_build_object('columns', jsonb_path_query_array(record, '$.columns[*] ? (@.role != "pending")')) END;
END
$$;

-- What records call a method.
CREATE FUNCTION _snowflake.recorded_method(method text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE method WHEN 'one-call' THEN 'offline' WHEN 'shadow' THEN 'online' ELSE method END;

-- Records that an online migration of the job's keys is under way. What an earlier one did stays.
CREATE FUNCTION _snowflake.save(job _snowflake.job, phase text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.put_records(ARRAY(
        SELECT coalesce(earlier || jsonb_build_object('earlier', jsonb_build_object(
                   'method', earlier->'method', 'phase', earlier->'phase', 'first_id', earlier->'first_id')), '{}')
               || jsonb_build_object(
                   'table', k.tbl::text, 'key', k.col, 'phase', phase, 'started_at', statement_timestamp(),
                   'method', _snowflake.recorded_method(job.method),
                   'pending', job_options || _snowflake.key_options(k),
                   'columns', coalesce(earlier->'columns', '[]') || _snowflake.new_reference_entries(k, 'pending'))
        FROM _snowflake.job_options(job) job_options, unnest(job.keys) k,
             _snowflake.without_pending(_snowflake.record_of(k.tbl, k.col)) earlier))
$$;

-- Takes back save().
CREATE FUNCTION _snowflake.forget(job _snowflake.job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier jsonb[] := ARRAY(SELECT r
                             FROM unnest(job.keys) k, _snowflake.without_pending(_snowflake.record_of(k.tbl, k.col)) r
                             WHERE r IS NOT NULL);
BEGIN
    DELETE FROM _snowflake.state s USING unnest(job.keys) k
    WHERE s.tbl = k.tbl AND s.key = k.col AND _snowflake.without_pending(s.record) IS NULL;
    PERFORM _snowflake.put_records(earlier);
END
$$;

-- A key's record once its columns have changed. `changed` has the entries for those that undo would
-- change back. If an earlier call has dealt with the key itself, only the references are new.
CREATE FUNCTION _snowflake.finished_record(k _snowflake.key, method text, job_options jsonb, changed jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present jsonb := _snowflake.record_of(k.tbl, k.col);
    earlier jsonb := _snowflake.without_pending(present);
    columns jsonb := coalesce(earlier->'columns', '[]') || _snowflake.new_reference_entries(k, 'also') || changed;
BEGIN
    IF k.generates AND present IS NULL THEN
        RETURN NULL;
    ELSIF earlier IS NOT NULL AND k.change = 'widen' THEN
        RETURN jsonb_set(earlier, '{options,layout}', to_jsonb(k.layout))
            || jsonb_build_object('columns', columns, 'phase', CASE WHEN k.generates THEN 'done' ELSE 'widened' END);
    END IF;
    RETURN jsonb_build_object(
        'table', k.tbl::text, 'key', k.col, 'phase', CASE WHEN k.generates THEN 'done' ELSE 'widened' END,
        'method', _snowflake.recorded_method(method),
        'rows_done', present->'rows_done', 'rows_total', present->'rows_total',
        'started_at', CASE WHEN present ? 'pending' THEN present->'started_at' ELSE to_jsonb(statement_timestamp()) END,
        'options', job_options || _snowflake.key_options(k),
        'columns', columns || CASE WHEN k.change = 'renumber'
            THEN jsonb_build_array(
                jsonb_build_object('role', 'old keys', 'table', k.tbl::text, 'column', k.keep_old_as))
            ELSE '[]' END);
END
$$;

CREATE FUNCTION _snowflake.record_changes(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH changed AS (
        SELECT number, jsonb_agg(c.old_type || jsonb_build_object('role', 'remapped', 'table', c.rel::text,
                                                                  'column', c.col)) AS entries
        FROM unnest(m.changes) c, unnest(c.key_numbers) number WHERE c.remaps AND c.is_root GROUP BY number
    )
    SELECT _snowflake.put_records(ARRAY(
        SELECT record
        FROM _snowflake.job_options(m.job) job_options, unnest((m.job).keys) k LEFT JOIN changed USING (number),
             _snowflake.finished_record(k, (m.job).method, job_options, coalesce(changed.entries, '[]')) record
        WHERE record IS NOT NULL))
$$;

CREATE FUNCTION _snowflake.default_map_name(tbl regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT format('%s._snowflake_new_id_%s_%s', c.relnamespace::regnamespace, c.oid, a.attnum)
            FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.oid = tbl AND a.attname = col);
END
$$;

-- The job of the migration that is under way on these keys, or else of their last. NULL for none.
CREATE FUNCTION _snowflake.recorded_job(keys _snowflake.table_column[]) RETURNS _snowflake.job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
    k _snowflake.key;
    all_keys _snowflake.key[];
    next record;
BEGIN
    FOR next IN
        SELECT c.*, r AS record, coalesce(r->'pending', r->'options') AS options
        FROM unnest(keys) WITH ORDINALITY c, _snowflake.record_of(c.rel, c.col) r WHERE r IS NOT NULL
        ORDER BY c.ordinality
    LOOP
        k := jsonb_populate_record(NULL::_snowflake.key,
                                   next.options - '{number,tbl,col,also,map,new_id_type}'::text[]);
        SELECT next.ordinality, next.rel, next.col, _snowflake.recorded_references(next.record),
               _snowflake.default_map_name(next.rel, next.col), 'int8'::regtype
        INTO k.number, k.tbl, k.col, k.also, k.map, k.new_id_type;
        all_keys := all_keys || k;
        job := jsonb_populate_record(NULL::_snowflake.job, next.options - 'keys');
        job.method := CASE next.record->>'method' WHEN 'online' THEN 'shadow' WHEN 'copy' THEN 'copy'
                                                  ELSE 'one-call' END;
        job.skip_blocked := false;
    END LOOP;
    job.keys := all_keys;
    RETURN CASE WHEN all_keys IS NOT NULL THEN job END;
END
$$;

-- Reads the entries of "also": TABLE.COLUMN [-> PARENT] [when COLUMN = VALUE].

CREATE FUNCTION _snowflake.bad_option(message text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = message, HINT = hint;
END
$$;

-- The table that [schema.]table names, or NULL.
CREATE FUNCTION _snowflake.find_table(parts text[], schemas name[]) RETURNS regclass
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN c.relkind IN ('r', 'p', 'f') THEN c.oid END
            FROM unnest(CASE cardinality(parts) WHEN 1 THEN schemas WHEN 2 THEN ARRAY[parts[1]::name] END)
                     WITH ORDINALITY path(nspname, place)
            JOIN pg_namespace n USING (nspname)
            JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = parts[cardinality(parts)]::name
            ORDER BY path.place LIMIT 1);
END
$$;

CREATE TYPE _snowflake.also_entry AS (
    entry text, rel regclass, col name, parent regclass, when_col name, when_value text);

-- A value is in single quotes, or is the rest of the entry. A bare * stands for every row.
CREATE FUNCTION _snowflake.condition_value(entry text, written text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT starts_with(written, '''') THEN
        RETURN nullif(written, '*');
    ELSIF written !~ '^''([^'']|'''')*''$' THEN
        PERFORM _snowflake.bad_option(format('the value in %L is not one quoted text', entry),
                              'Double each quote inside it. An entry takes one value; repeat the entry for another.');
    END IF;
    RETURN replace(substr(written, 2, length(written) - 2), '''''', '''');
END
$$;

CREATE FUNCTION _snowflake.read_also_entry(entry text, schemas name[]) RETURNS _snowflake.also_entry
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    word text := '(?:"(?:[^"]|"")+"|[^[:space:]."=>-]+)';
    dotted text := format('%1$s(?:[[:space:]]*[.][[:space:]]*%1$s)*', word);
    written text[] := regexp_match(entry COLLATE "C", replace(
        format('^ *(%1$s)(?: *-> *(%1$s))?(?: +when +(%2$s) *= *(.*[^[:space:]]))? *$', dotted, word),
        ' ', '[[:space:]]'), 'i');
    parts text[] := parse_ident(written[1]);
    result _snowflake.also_entry;
BEGIN
    result.entry := entry;
    result.rel := _snowflake.find_table(parts[:cardinality(parts) - 1], schemas);
    result.col := parts[cardinality(parts)];
    IF _snowflake.base_type(result.rel, result.col) IS NULL THEN
        PERFORM _snowflake.bad_option(
            format('%L in "also" does not name a column of a table', entry),
            'Write each as table.column [-> parent] [when column = ''value''], with double quotes where SQL '
            'needs them.');
    END IF;
    result.parent := _snowflake.find_table(parse_ident(written[2]), schemas);
    IF written[2] IS NOT NULL AND result.parent IS NULL THEN
        PERFORM _snowflake.bad_option(format('the parent in %L is not a table', entry),
                              'After ->, name the table that has the key.');
    END IF;
    result.when_col := (parse_ident(written[3]))[1];
    IF written[3] IS NOT NULL AND _snowflake.base_type(result.rel, result.when_col) IS NULL THEN
        PERFORM _snowflake.bad_option(format('table %s has no column "%s"', result.rel, result.when_col),
                              format('In %L, "when" must name a column of the referring table.', entry));
    END IF;
    result.when_value := _snowflake.condition_value(entry, written[4]);
    RETURN result;
END
$$;

-- Whether a column holds the key's text rather than the key. Text that refers to a key of type text
-- is the key itself. So is a UUID's text in an entry of the plain form, as it was in release 0.1.0.
CREATE FUNCTION _snowflake.holds_text(named _snowflake.also_entry, key_class text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype := _snowflake.base_type(named.rel, named.col);
    is_array boolean := _snowflake.element_type(type) <> type;
BEGIN
    RETURN (_snowflake.type_class(_snowflake.element_type(type)) = 'text'
            AND (named.when_col IS NOT NULL OR key_class IN ('integer', 'numeric')
                 OR key_class = 'uuid' AND (named.parent IS NOT NULL OR is_array))) IS TRUE;
END
$$;

-- A key's references: those that earlier migrations covered, and those named now. A column that
-- has been remapped whole has nothing left for a condition to pick. A condition that is named again
-- for a renumbering counts as new, which tells the checks that it still holds.
CREATE FUNCTION _snowflake.references_of(
    k _snowflake.key, recorded _snowflake.reference[], named _snowflake.also_entry[], key_class text)
RETURNS _snowflake.reference[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.most_specific(recorded || ARRAY(
        SELECT DISTINCT ROW(n.rel, n.col, n.when_col, n.when_value, _snowflake.holds_text(n, key_class),
                            true)::_snowflake.reference
        FROM unnest(named) n
        WHERE n.when_value IS NOT NULL AND k.change = 'renumber'
           OR NOT EXISTS (SELECT FROM unnest(recorded) r
                          WHERE (r.rel, r.col) = (n.rel, n.col)
                            AND (r.when_value IS NULL AND k.was_renumbered
                                 OR (r.when_col, r.when_value) IS NOT DISTINCT FROM (n.when_col, n.when_value)))
        ORDER BY 1));
END
$$;

-- A call's arguments, and the keys that they ask for.

-- search_path's default is evaluated in the caller, which therefore must not pin its own.
CREATE FUNCTION _snowflake.request_of(
    method text, tables regclass[], schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT NULL,
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT NULL,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT NULL, accept text[] DEFAULT NULL,
    search_path name[] DEFAULT pg_catalog.current_schemas(true))
RETURNS _snowflake.request LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT method, tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
           lock_timeout, retries, activate, renumber, skip_blocked, accept, search_path
$$;

CREATE FUNCTION _snowflake.check_table(tbl regclass, key name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = tbl AND c.relkind IN ('r', 'p')) THEN
        PERFORM _snowflake.bad_option(format('%s is not a table', coalesce(tbl::text, 'NULL')),
                              'Name the table that has the key.');
    END IF;
    IF NOT _snowflake.owns(tbl) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl);
    END IF;
    IF key IS NOT NULL AND _snowflake.base_type(tbl, key) IS NULL THEN
        PERFORM _snowflake.bad_option(format('column "%s" of table %s does not exist', key, tbl),
                              'Give "key" as the column''s exact name, without double quotes.');
    END IF;
END
$$;

-- The SET clause takes back the trial of lock_timeout.
CREATE FUNCTION _snowflake.check_lock_options(lock_timeout text, retries int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', coalesce(lock_timeout, '0'), true);
    IF retries < 0 THEN
        PERFORM _snowflake.bad_option('"retries" must not be negative', 'Use 0 for a single attempt.');
    END IF;
END
$$;

CREATE FUNCTION _snowflake.check_request(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (request.method IN ('one-call', 'copy', 'shadow')) IS NOT TRUE THEN
        PERFORM _snowflake.bad_option(format('invalid value for "method": %L', request.method),
                              'Use ''one-call'', ''copy'' or ''shadow''.');
    END IF;
    PERFORM _snowflake.check_table(tbl, request.key) FROM unnest(request.tables) tbl;
    PERFORM _snowflake.bad_option(format('schema "%s" does not exist', given),
                          'Give each schema''s exact name, without double quotes.')
    FROM unnest(request.schemas) given WHERE NOT EXISTS (SELECT FROM pg_namespace n WHERE n.nspname = given);
    IF request.bad_time NOT IN ('error', 'clamp') THEN
        PERFORM _snowflake.bad_option(format('invalid value for "bad_time": %L', request.bad_time),
                              'Use ''error'' or ''clamp''.');
    END IF;
    PERFORM timezone(request.time_zone, localtimestamp);  -- refuses an unknown zone
    PERFORM _snowflake.check_lock_options(request.lock_timeout, request.retries);
    IF request.keep_old_as = '' THEN
        PERFORM _snowflake.bad_option('"keep_old_as" must not be empty',
                              'Name the column for the old keys. You can drop it afterwards.');
    END IF;
    PERFORM _snowflake.bad_option(
        format('%L in "accept" is not a blocker that can be accepted', code),
        format('Only those that predict a failing application can: %s.',
               array_to_string(_snowflake.acceptable_codes(), ', ')))
    FROM unnest(request.accept) code WHERE (code = ANY (_snowflake.acceptable_codes())) IS NOT TRUE;
END
$$;

-- The columns of the caller's own tables that could be a key. NULL stands for all schemas.
-- Text whose default is a constant has no source: the application chooses such keys, and needs them kept.
CREATE FUNCTION _snowflake.candidate_columns(schemas name[])
RETURNS TABLE (rel regclass, col name, attnum smallint, is_primary boolean, has_source boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH own AS MATERIALIZED (
        SELECT c.oid, _snowflake.default_key(c.oid) AS primary_key
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND c.oid >= 16384 AND c.relpersistence <> 't' AND NOT c.relispartition
          AND c.relrewrite = 0 AND (schemas IS NULL OR n.nspname = ANY (schemas))
          AND pg_has_role(c.relowner, 'USAGE') AND NOT starts_with(c.relname, '_snowflake_')
          AND NOT EXISTS (SELECT FROM pg_depend d
                          WHERE (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, c.oid, 'e'))
    )
    SELECT own.oid::regclass, a.attname, a.attnum, a.attname IS NOT DISTINCT FROM own.primary_key,
           a.attidentity <> '' OR (a.atthasdef OR a.atttypid >= 16384) AND a.attgenerated = ''
               AND _snowflake.column_default(own.oid, a.attname) IS NOT NULL
               AND (_snowflake.type_class(_snowflake.base_of(a.atttypid)) <> 'text'
                    OR _snowflake.is_constant(d.adbin) IS NOT TRUE)
    FROM own JOIN pg_attribute a ON a.attrelid = own.oid
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attinhcount = 0
      AND _snowflake.type_class(_snowflake.base_of(a.atttypid)) IS NOT NULL
$$;

CREATE FUNCTION _snowflake.requested_columns(request _snowflake.request) RETURNS _snowflake.table_column[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(asked.rel, asked.col)::_snowflake.table_column
        FROM (SELECT tbl, coalesce(request.key, _snowflake.default_key(tbl)) FROM unnest(request.tables) tbl
              UNION
              SELECT c.rel, c.col FROM _snowflake.candidate_columns(request.schemas) c
              WHERE (request.tables IS NULL OR request.schemas IS NOT NULL)
                AND coalesce(c.col = request.key, c.is_primary) AND c.has_source) asked(rel, col)
        ORDER BY asked.rel::text COLLATE "C");
END
$$;

-- Numbers the keys among these columns. One that refers to another of them, or inherits from it, is
-- no key of its own: it changes with that one, and gets its number.
CREATE FUNCTION _snowflake.number_keys(asked _snowflake.table_column[])
RETURNS TABLE (number int, rel regclass, col name, is_key boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH given AS (
        SELECT c.ordinality::int AS place, c.rel, c.col FROM unnest(asked) WITH ORDINALITY c
    ), follows AS (
        SELECT r.start AS upper, g.place AS lower
        FROM _snowflake.reach(CASE WHEN cardinality(asked) > 1 THEN asked END, '{referrer,child}') r
        JOIN given g ON (g.rel, g.col) = (r.rel, r.col)
    ), below AS (
        SELECT * FROM follows EXCEPT SELECT f.lower, f.upper FROM follows f
    ), leader AS (
        SELECT b.lower AS place, min(b.upper) AS upper FROM below b
        WHERE NOT EXISTS (SELECT FROM below higher WHERE higher.lower = b.upper) GROUP BY b.lower
    )
    SELECT coalesce(l.upper, g.place), g.rel, g.col, l.upper IS NULL FROM given g LEFT JOIN leader l USING (place);
END
$$;

-- Turns a request into a job.

-- What a text key holds, judged by all of its rows, or by the first row_limit.
CREATE FUNCTION _snowflake.text_kind(tbl regclass, col name, row_limit int) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys text := format('SELECT FROM (SELECT %I::text AS id FROM %s LIMIT %L) keys WHERE id IS NOT NULL',
                        col, tbl, row_limit);
BEGIN
    IF NOT _snowflake.is_readable(tbl) THEN
        RETURN 'text';
    END IF;
    RETURN (SELECT r.kind FROM _snowflake.run_on_all_rows(format(
        'SELECT CASE WHEN NOT EXISTS (%1$s) THEN ''text'' '
        'WHEN NOT EXISTS (%1$s AND _snowflake.as_uuid(id) IS NULL) THEN ''uuid'' '
        'WHEN NOT EXISTS (%1$s AND id COLLATE "C" !~ ''^-?[0-9]+$'') THEN ''digits'' ELSE ''text'' END', keys))
        r(kind text));
END
$$;

-- Fills in what the key holds, and whether it is widened or renumbered.
CREATE FUNCTION _snowflake.with_change(k _snowflake.key, request _snowflake.request, earlier jsonb, row_limit int)
RETURNS _snowflake.key LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class text := _snowflake.type_class(_snowflake.base_type(k.tbl, k.col));
BEGIN
    k.generates := coalesce(CASE WHEN class = 'integer' THEN _snowflake.layout_of(k.tbl, k.col) IS NOT NULL END, false);
    k.was_renumbered := (class = 'integer' AND earlier->'options'->>'change' = 'renumber') IS TRUE;
    k.kind := CASE WHEN k.was_renumbered THEN earlier->'options'->>'kind'
                   WHEN class = 'numeric' THEN 'digits'
                   WHEN class = 'text' THEN _snowflake.text_kind(k.tbl, k.col, row_limit)
                   ELSE class END;
    k.change := CASE WHEN k.generates OR k.was_renumbered OR k.kind IS NULL THEN 'widen'
                     WHEN k.kind IN ('uuid', 'text') OR request.renumber THEN 'renumber' ELSE 'widen' END;
    IF class = 'text' AND k.kind = 'digits' AND k.change = 'renumber' THEN
        k.kind := 'text';
    END IF;
    -- The cast to name cuts a long key, so that the suffix still fits.
    k.keep_old_as := CASE
        WHEN k.was_renumbered THEN jsonb_path_query_first(earlier, '$.columns[*] ? (@.role == "old keys")')->>'column'
        ELSE coalesce(request.keep_old_as, substr(('____' || k.col)::name::text, 5) || '_old') END;
    RETURN k;
END
$$;

CREATE FUNCTION _snowflake.key_of(
    request _snowflake.request, number int, tbl regclass, col name, named _snowflake.also_entry[], row_limit int)
RETURNS _snowflake.key LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier jsonb := _snowflake.without_pending(_snowflake.record_of(tbl, col));
    time_type regtype := _snowflake.base_type(tbl, request.time_from);
    highest_worker int;
    k _snowflake.key;
BEGIN
    SELECT number, tbl, col, request.time_zone, coalesce(request.bad_time, 'error'),
           _snowflake.default_map_name(tbl, col),
           'int8'::regtype,
           CASE WHEN time_type = ANY ('{timestamptz,timestamp,date}'::regtype[]) THEN request.time_from END
    INTO k.number, k.tbl, k.col, k.time_zone, k.bad_time, k.map, k.new_id_type, k.time_from;
    k := _snowflake.with_change(k, request, earlier, row_limit);
    k.also := _snowflake.references_of(k, _snowflake.recorded_references(earlier), named, _snowflake.type_class(
        _snowflake.base_type(tbl, CASE WHEN k.was_renumbered THEN coalesce(k.keep_old_as, col) ELSE col END)));
    k.layout := coalesce(request.layout, CASE WHEN k.generates THEN _snowflake.layout_of(tbl, col) END,
                         (earlier->'options'->>'layout')::_snowflake.layout, 'default');
    SELECT least(2::numeric ^ (i.datacenter_bits + i.worker_bits) - 1, 2147483647)::int INTO highest_worker
    FROM _snowflake.layout_info(k.layout) i;
    k.worker := coalesce(request.worker, highest_worker);
    IF k.worker NOT BETWEEN 0 AND highest_worker THEN
        PERFORM _snowflake.bad_option(format('worker %s does not fit the layout', k.worker),
                              format('Use 0 to %s.', highest_worker));
    END IF;
    RETURN k;
END
$$;

-- The entries of "also" for each key, by its number.
CREATE FUNCTION _snowflake.also_by_key(request _snowflake.request, asked _snowflake.table_column[])
RETURNS TABLE (number int, entries _snowflake.also_entry[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named _snowflake.also_entry[] := ARRAY(SELECT _snowflake.read_also_entry(entry, request.search_path)
                                           FROM unnest(request.also) entry);
BEGIN
    IF cardinality(named) = 0 THEN
        RETURN;
    END IF;
    PERFORM _snowflake.bad_option(format('%L in "also" does not say which key it refers to', n.entry),
                          format('With several keys, name the parent table: %s -> parent.',
                                 _snowflake.column_name(n.rel, n.col)))
    FROM unnest(named) n WHERE n.parent IS NULL AND cardinality(asked) <> 1;
    PERFORM _snowflake.bad_option(format('the parent in %L is not among the tables to migrate', n.entry),
                          'Add that table to the call, or leave the entry out.')
    FROM unnest(named) n WHERE n.parent IS NOT NULL AND n.parent NOT IN (SELECT c.rel FROM unnest(asked) c);
    RETURN QUERY SELECT k.number, array_agg(n)
    FROM unnest(named) n JOIN _snowflake.number_keys(asked) k ON k.rel = coalesce(n.parent, (asked[1]).rel)
    GROUP BY k.number;
END
$$;

-- New IDs and the generator must come together: in between, the old default would fit no more.
CREATE FUNCTION _snowflake.check_activation(job _snowflake.job) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.bad_option(
        format('activate => false cannot be used for %s, which is renumbered', _snowflake.column_name(k.tbl, k.col)),
        'To move applications over gradually, use the shadow method: snowflake-migrate --stop-before-finish.')
    FROM unnest(job.keys) k WHERE NOT job.activate AND k.change = 'renumber'
$$;

-- For one named table time_from asks for a renumbering. Among several it only dates those that need one.
CREATE FUNCTION _snowflake.asks_to_renumber(request _snowflake.request) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(request.renumber,
                    request.time_from IS NOT NULL AND request.schemas IS NULL
                    AND cardinality(request.tables) = 1, false)
$$;

CREATE FUNCTION _snowflake.job_for(
    request _snowflake.request, asked _snowflake.table_column[], row_limit int DEFAULT NULL)
RETURNS _snowflake.job LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    is_online boolean := request.method <> 'one-call';
    job _snowflake.job := ROW(
        request.method, NULL, coalesce(request.lock_timeout, CASE WHEN is_online THEN '100ms' ELSE '2s' END),
        coalesce(request.retries, CASE WHEN is_online THEN 200 ELSE 5 END), coalesce(request.activate, true),
        coalesce(request.skip_blocked, false), coalesce(request.accept, '{}'), request.search_path)::_snowflake.job;
BEGIN
    request.renumber := _snowflake.asks_to_renumber(request);
    PERFORM set_config('lock_timeout', coalesce(request.lock_timeout, '2s'), true);  -- text keys are read
    job.keys := ARRAY(SELECT _snowflake.key_of(request, k.number, k.rel, k.col, named.entries, row_limit)
                      FROM _snowflake.number_keys(asked) k
                      LEFT JOIN _snowflake.also_by_key(request, asked) named USING (number)
                      WHERE k.is_key ORDER BY k.number);
    IF request.time_from IS NOT NULL AND cardinality(job.keys) > 0
       AND NOT EXISTS (SELECT FROM unnest(job.keys) k WHERE k.time_from IS NOT NULL)
    THEN
        PERFORM _snowflake.bad_option(
            format('%s no time column "%s"', CASE WHEN cardinality(asked) = 1
                                                  THEN format('table %s has', (asked[1]).rel)
                                                      ELSE 'the tables have' END,
                   request.time_from),
            'Give "time_from" as the exact name of a timestamptz, timestamp or date column.');
    END IF;
    RETURN job;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
    RETURN NULL;
END
$$;

CREATE FUNCTION _snowflake.job_of(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
BEGIN
    PERFORM _snowflake.check_request(request);
    job := _snowflake.job_for(request, _snowflake.requested_columns(request));
    PERFORM _snowflake.check_activation(job);
    RETURN job;
END
$$;

-- What messages call a job: its table, or the number of its keys.
CREATE FUNCTION _snowflake.job_name(job _snowflake.job) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE cardinality(job.keys) WHEN 1 THEN (job.keys[1]).tbl::text ELSE cardinality(job.keys) || ' keys' END
$$;

-- Finds every column that holds a job's keys, and what is to become of it.

-- The columns reached from each of starts, by its place, along any number of the given links:
-- 'referrer' and 'target' along foreign keys, 'child' and 'parent' along partitioning and inheritance.
-- The start whose place is in closed_to follows no foreign key into the column beside it in `closed`.
CREATE FUNCTION _snowflake.reach(
    starts _snowflake.table_column[], links text[], closed_to int[] DEFAULT '{}',
    closed _snowflake.table_column[] DEFAULT '{}')
RETURNS TABLE (start int, rel regclass, col name)
LANGUAGE sql STABLE STRICT ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE pair(upper_rel, upper_col, lower_rel, lower_col, down, up) AS (
        SELECT k.confrelid, target.attname, k.conrelid, referrer.attname, 'referrer', 'target'
        FROM pg_constraint k, unnest(k.conkey, k.confkey) pairs(referrer, target),
             pg_attribute referrer, pg_attribute target
        WHERE k.contype = 'f' AND links && '{referrer,target}'
          AND (referrer.attrelid, referrer.attnum) = (k.conrelid, pairs.referrer)
          AND (target.attrelid, target.attnum) = (k.confrelid, pairs.target)
        UNION ALL
        SELECT i.inhparent, a.attname, i.inhrelid, a.attname, 'child', 'parent'
        FROM pg_inherits i JOIN pg_attribute a ON a.attrelid = i.inhparent AND a.attnum > 0
    ), link(from_rel, from_col, to_rel, to_col, kind) AS MATERIALIZED (
        SELECT upper_rel, upper_col, lower_rel, lower_col, down FROM pair WHERE down = ANY (links)
        UNION ALL
        SELECT lower_rel, lower_col, upper_rel, upper_col, up FROM pair WHERE up = ANY (links)
    ), reached(start, rel, col) AS (
        SELECT s.ordinality::int, s.rel::oid, s.col FROM unnest(starts) WITH ORDINALITY s WHERE s.col IS NOT NULL
        UNION
        SELECT start, to_rel, to_col FROM reached JOIN link ON (from_rel, from_col) = (rel, col)
        WHERE kind <> 'referrer' OR (start, to_rel, to_col) NOT IN (
            SELECT c.place, c.rel::oid, c.col FROM unnest(closed_to, closed) c(place, rel, col))
    )
    SELECT start, rel::regclass, col FROM reached
$$;

-- The columns of each key's family. Links are followed upwards too: a member's parent table must
-- change with it, and whatever else a member refers to holds the same values. A column that holds
-- the key only in some rows passes it on only to the rest of its table, and a foreign key on one
-- partition of that table does not make it hold the key in the others.
CREATE FUNCTION _snowflake.family_columns(keys _snowflake.key[])
RETURNS TABLE (key_number int, rel regclass, col name, when_col name, when_value text, stays_text boolean,
               is_new boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH start AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, k.number, r.*
        FROM unnest(keys) k, unnest(ROW(k.tbl, k.col, NULL, NULL, false, false)::_snowflake.reference || k.also) r
    ), conditional AS MATERIALIZED (
        SELECT * FROM _snowflake.reach(
            (SELECT array_agg(ROW(rel, CASE WHEN when_value IS NOT NULL THEN col END)::_snowflake.table_column
                              ORDER BY place) FROM start HAVING count(when_value) > 0), '{child,parent}')
    ), closed AS (
        SELECT coalesce(array_agg(whole.place), '{}') AS places,
               coalesce(array_agg(ROW(c.rel, c.col)::_snowflake.table_column), '{}') AS columns
        FROM conditional c JOIN start s ON s.place = c.start
        JOIN start whole ON whole.number = s.number AND whole.when_value IS NULL
        WHERE (SELECT a.attinhcount > 0 FROM pg_attribute a WHERE (a.attrelid, a.attname) = (c.rel, c.col))
    ), reached AS (
        SELECT s.number, r.rel, r.col, s.when_col, s.when_value, s.stays_text, s.is_new,
               bool_or(s.when_value IS NULL) OVER (PARTITION BY s.number, r.rel, r.col) AS is_whole
        FROM (SELECT * FROM _snowflake.reach(
                  ARRAY(SELECT ROW(rel, CASE WHEN when_value IS NULL THEN col END)::_snowflake.table_column
                        FROM start ORDER BY place), '{referrer,target,child,parent}',
                  (SELECT places FROM closed), (SELECT columns FROM closed))
              UNION ALL
              SELECT * FROM conditional) r
        JOIN start s ON s.place = r.start
    )
    SELECT number, rel, col, min(when_col::text)::name, when_value, bool_and(stays_text), bool_and(is_new)
    FROM reached WHERE when_value IS NULL OR NOT is_whole
    GROUP BY number, rel, col, when_value, CASE WHEN when_value IS NOT NULL THEN when_col END
$$;

-- Text that stays text only needs room for an ID's 19 digits.
CREATE FUNCTION _snowflake.with_new_type(f _snowflake.member, type_id oid, typmod int, collation_id oid)
RETURNS _snowflake.member
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT f.stays_text THEN
        f.changes := f.remaps OR f.base_type <> 'int8'::regtype;
        SELECT CASE WHEN f.is_array THEN 'int8[]' ELSE 'int8' END::regtype, -1, 0 INTO type_id, typmod, collation_id;
    ELSIF greatest(typmod, (SELECT max(t.typtypmod) FROM _snowflake.type_chain(type_id) t)) - 4 BETWEEN 0 AND 18 THEN
        f.changes := true;
        SELECT CASE WHEN f.is_array THEN 'varchar[]' ELSE 'varchar' END::regtype, 20 + 4 INTO type_id, typmod;
    ELSE
        f.changes := f.remaps;
    END IF;
    f.new_type_id := type_id;
    f.new_type := _snowflake.type_sql(type_id, typmod, collation_id);
    RETURN f;
END
$$;

CREATE FUNCTION _snowflake.family(job _snowflake.job) RETURNS _snowflake.member[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        WITH own AS MATERIALIZED (
            SELECT k.number, part, k.col FROM unnest(job.keys) k, _snowflake.table_tree(k.tbl) part
        )
        SELECT _snowflake.with_new_type(
            ROW(k.number, c.rel, c.col, a.attnum, base_type, base_type <> _snowflake.base_of(a.atttypid), is_key,
                a.attinhcount = 0, is_late, c.stays_text, c.when_col, c.when_value, NULL, NULL,
                k.change <> 'widen' OR is_late AND k.keep_old_as IS NOT NULL
                                       AND _snowflake.can_hold(_snowflake.type_class(base_type), k.kind),
                                       NULL)::_snowflake.member,
            a.atttypid, a.atttypmod, a.attcollation)
        FROM _snowflake.family_columns(job.keys) c
        JOIN unnest(job.keys) k ON k.number = c.key_number
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (c.rel, c.col)
        LEFT JOIN own ON (own.number, own.part, own.col) = (c.key_number, c.rel, c.col),
        _snowflake.element_type(a.atttypid) base_type,
        LATERAL (SELECT own.part IS NOT NULL,
                        k.was_renumbered AND k.change = 'widen' AND own.part IS NULL
                        AND (c.is_new OR NOT c.stays_text AND base_type <> 'int8'::regtype)) flags(is_key, is_late)
        ORDER BY k.number, NOT is_key, c.rel::text COLLATE "C", a.attnum, c.when_value COLLATE "C");
END
$$;

-- Rows that no condition covers keep their values.
CREATE FUNCTION _snowflake.column_changes(job _snowflake.job, family _snowflake.member[])
RETURNS _snowflake.column_change[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(c.rel, c.col, c.attnum, c.is_root, c.key_numbers,
                   jsonb_build_object('type', a.atttypid::regtype::text, 'typmod', a.atttypmod,
                                      'collation', nullif(a.attcollation, 0)::regcollation::text),
                   (c.f).new_type, (c.f).new_type_id, c.remaps,
                   coalesce(c.whole, 'CASE' || c.cases || ' ELSE ' || kept || ' END',
                            CASE WHEN _snowflake.type_class((c.f).base_type) = 'integer' THEN quote_ident(c.col)
                                ELSE kept END),
                   c.keep_old_as)::_snowflake.column_change
        FROM (SELECT f.rel, f.col, f.attnum, f.is_root, array_agg(DISTINCT k.number) AS key_numbers,
                     (array_agg(f ORDER BY NOT f.remaps))[1] AS f, bool_or(f.remaps) AS remaps,
                     min(remapped) FILTER (WHERE f.when_value IS NULL) AS whole,
                     string_agg(' WHEN ' || _snowflake.condition_sql(f) || ' THEN ' || remapped, ''
                                ORDER BY f.when_value COLLATE "C") AS cases,
                     min(k.keep_old_as::text) FILTER (WHERE f.is_key AND k.change = 'renumber') AS keep_old_as
              FROM unnest(family) f JOIN unnest(job.keys) k ON k.number = f.key_number,
                   LATERAL (SELECT CASE WHEN f.remaps THEN _snowflake.remapped_sql(f, k.kind, k.map, k.new_id_type) END)
                       value(remapped)
              WHERE f.changes GROUP BY f.rel, f.col, f.attnum, f.is_root) c
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum),
        _snowflake.cast_sql(quote_ident(c.col), (c.f).base_type, _snowflake.element_type((c.f).new_type_id),
                            (c.f).is_array) kept
        ORDER BY c.rel::text COLLATE "C", c.attnum);
END
$$;

-- The sequences that have fed a key.

-- is_shared: another column takes its default from it. other_user: something else depends on
-- it, if it is not shared.
CREATE FUNCTION _snowflake.key_sequences(tbl regclass, col name)
RETURNS TABLE (seq regclass, is_identity boolean, is_owned_by_key boolean, is_shared boolean, other_user text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH key AS (
        SELECT a.attrelid, a.attnum, d.oid AS default_id
        FROM _snowflake.table_tree(tbl) rel
        JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    ), link(seq, deptype) AS (
        SELECT d.objid, d.deptype FROM key JOIN pg_depend d
            ON (d.classid, d.refclassid, d.refobjid, d.refobjsubid)
             = ('pg_class'::regclass, 'pg_class'::regclass, key.attrelid, key.attnum)
        UNION
        SELECT d.refobjid, 'n' FROM key JOIN pg_depend d
            ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, key.default_id, 'pg_class'::regclass)
    ), fed AS (
        SELECT link.seq, bool_or(deptype = 'i') AS is_identity, bool_or(deptype <> 'n') AS is_owned_by_key
        FROM link JOIN pg_sequence s ON s.seqrelid = link.seq GROUP BY link.seq
    )
    SELECT fed.seq::regclass, is_identity, is_owned_by_key, shared.is_shared,
           CASE WHEN is_identity OR NOT shared.is_shared THEN (
               SELECT min(pg_describe_object(d.classid, d.objid, d.objsubid)) FROM pg_depend d
               WHERE (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, fed.seq, 'n')
                 AND (d.classid <> 'pg_attrdef'::regclass OR d.objid <> ALL (own.defaults))) END
    FROM fed, (SELECT array_remove(array_agg(default_id), NULL) FROM key) own(defaults), LATERAL (
        SELECT EXISTS (SELECT FROM pg_depend d
                       WHERE (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, fed.seq, 'n')
                         AND d.classid = 'pg_attrdef'::regclass AND d.objid <> ALL (own.defaults))
               OR NOT is_owned_by_key AND EXISTS (
                   SELECT FROM pg_depend d
                   WHERE (d.classid, d.objid, d.refclassid) = ('pg_class'::regclass, fed.seq, 'pg_class'::regclass))
        OFFSET 0) shared(is_shared)
    ORDER BY fed.seq;
END
$$;

-- A sequence that stays in use for the key, or for its old values, gets room to go on.
CREATE FUNCTION _snowflake.widen_sequence_sql(tbl regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format('ALTER SEQUENCE %s AS bigint', s.seq)
                 FROM _snowflake.key_sequences(tbl, col) s JOIN pg_sequence q ON q.seqrelid = s.seq
                 WHERE NOT s.is_identity AND NOT s.is_shared AND q.seqtypid <> 'int8'::regtype
                   AND _snowflake.owns(s.seq));
END
$$;

-- Whether a column has or owns a sequence, or anything else depends on it.
CREATE FUNCTION _snowflake.is_sequence_in_use(seq regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_depend d WHERE (d.refclassid, d.refobjid) = ('pg_class'::regclass, seq))
        OR EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid) = ('pg_class'::regclass, seq)
                                             AND d.refclassid IN ('pg_class'::regclass, 'pg_extension'::regclass))
$$;

-- Finds what hangs on the changing columns, and the order in which to make it again. This reads
-- only the catalog and locks none of the user's relations, so it can tell what to lock.

CREATE TYPE _snowflake.address AS (classid oid, objid oid, objsubid int);

-- The object that a user would create to get this one: a view for its rule or row type, a
-- constraint for its index, the parent's trigger or foreign key for a partition's copy. Indexes
-- of partitions stand for themselves, because each has a name and settings of its own.
CREATE FUNCTION _snowflake.whole_object(part _snowflake.address)
RETURNS _snowflake.address
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    whole _snowflake.address;
BEGIN
    FOR level IN 1..100 LOOP
        IF part.objsubid <> 0 THEN
            EXIT WHEN NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = part.objid AND c.relkind IN ('v', 'm'));
            part.objsubid := 0;
        END IF;
        SELECT d.refclassid, d.refobjid, d.refobjsubid INTO whole
        FROM pg_depend d
        WHERE (d.classid, d.objid, d.objsubid) = (part.classid, part.objid, 0)
          AND (d.deptype = 'i' OR d.deptype = 'P' AND (
                   d.classid = 'pg_trigger'::regclass
                   OR d.classid = 'pg_constraint'::regclass
                      AND EXISTS (SELECT FROM pg_constraint k WHERE k.oid = d.objid AND k.contype = 'f')));
        EXIT WHEN NOT FOUND;
        part := whole;
    END LOOP;
    RETURN part;
END
$$;

-- Each dependant with another that it needs, or else with a key whose column it needs.
CREATE FUNCTION _snowflake.dependant_edges(changes _snowflake.column_change[])
RETURNS TABLE (dependant _snowflake.address, needs _snowflake.address, key_number int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE walk(classid, objid, objsubid, refclassid, refobjid, key_number) AS (
        SELECT d.classid, d.objid, d.objsubid, 0::oid, 0::oid, unnest(m.key_numbers)
        FROM unnest(changes) m
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, m.rel, m.attnum)
        -- A column's own sequence, default and NOT NULL stay through a change of type.
        WHERE NOT CASE d.classid
              WHEN 'pg_class'::regclass THEN (SELECT c.relkind = 'S' FROM pg_class c WHERE c.oid = d.objid)
              WHEN 'pg_attrdef'::regclass THEN (SELECT a.adnum = m.attnum FROM pg_attrdef a WHERE a.oid = d.objid)
              WHEN 'pg_constraint'::regclass THEN (SELECT k.contype = 'n' FROM pg_constraint k WHERE k.oid = d.objid)
              ELSE false END
        UNION
        SELECT next.*, walk.classid, walk.objid, NULL::int
        FROM walk, LATERAL (
            SELECT d.classid, d.objid, d.objsubid FROM pg_depend d
            WHERE (d.refclassid, d.refobjid) = (walk.classid, walk.objid)
              AND (d.classid, d.refclassid, d.deptype) <> ('pg_class'::regclass, 'pg_class'::regclass, 'i')  -- TOAST
            UNION ALL
            SELECT d.refclassid, d.refobjid, 0 FROM pg_depend d
            WHERE (d.classid, d.objid, d.objsubid) = (walk.classid, walk.objid, 0) AND d.deptype = 'i'
              AND d.classid IN ('pg_rewrite'::regclass, 'pg_class'::regclass)) next
        WHERE walk.objsubid = 0
    )
    -- Not a join to each object's whole: the planner cannot size the walk, and would join it in a loop.
    SELECT DISTINCT dependant, needs, key_number
    FROM (SELECT _snowflake.whole_object(ROW(classid, objid, objsubid)) AS dependant,
                 CASE WHEN refobjid <> 0 THEN _snowflake.whole_object(ROW(refclassid, refobjid, 0)) END AS needs,
                 key_number
          FROM walk OFFSET 0) edge
    WHERE dependant IS DISTINCT FROM needs
$$;

CREATE FUNCTION _snowflake.classify(classid regclass, objid oid, OUT kind text, OUT rel oid, OUT owner oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE classid
    WHEN 'pg_class'::regclass THEN
        SELECT CASE WHEN i.indrelid IS NOT NULL THEN 'index' WHEN c.relkind = 'v' THEN 'view'
                    WHEN c.relkind = 'm' THEN 'materialized view' END, coalesce(i.indrelid, c.oid)
        INTO kind, rel FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid WHERE c.oid = objid;
    WHEN 'pg_constraint'::regclass THEN
        SELECT CASE k.contype WHEN 'p' THEN 'key' WHEN 'u' THEN 'key' WHEN 'x' THEN 'exclusion'
                              WHEN 'f' THEN 'foreign key' WHEN 'c' THEN 'check' END, k.conrelid
        INTO kind, rel FROM pg_constraint k WHERE k.oid = objid AND k.conrelid <> 0;
    WHEN 'pg_rewrite'::regclass THEN
        SELECT 'rule', r.ev_class INTO kind, rel FROM pg_rewrite r WHERE r.oid = objid;
    WHEN 'pg_trigger'::regclass THEN
        SELECT 'trigger', t.tgrelid INTO kind, rel FROM pg_trigger t WHERE t.oid = objid;
    WHEN 'pg_policy'::regclass THEN
        SELECT 'policy', p.polrelid INTO kind, rel FROM pg_policy p WHERE p.oid = objid;
    WHEN 'pg_attrdef'::regclass THEN
        SELECT 'default', d.adrelid INTO kind, rel FROM pg_attrdef d WHERE d.oid = objid;
    WHEN 'pg_statistic_ext'::regclass THEN
        SELECT 'statistics', s.stxrelid, s.stxowner INTO kind, rel, owner FROM pg_statistic_ext s WHERE s.oid = objid;
    WHEN 'pg_proc'::regclass THEN
        SELECT 'function', p.proowner INTO kind, owner FROM pg_proc p WHERE p.oid = objid AND p.prokind IN ('f', 'p');
    WHEN 'pg_publication_rel'::regclass THEN
        SELECT 'publication', r.prrelid, p.pubowner INTO kind, rel, owner
        FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.oid = objid;
    ELSE
        NULL;
    END CASE;
    kind := coalesce(kind, 'other');
    owner := coalesce(owner, _snowflake.owner_of(rel));
END
$$;

-- The dependants, without their SQL. Each comes after all that it needs. An inherited check comes
-- before its parent's, which then merges with it, and is dropped after it, when it can be.
CREATE FUNCTION _snowflake.dependant_objects(changes _snowflake.column_change[]) RETURNS _snowflake.dependant[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    next record;
    d _snowflake.dependant;
    objects _snowflake.dependant[] := '{}'::_snowflake.dependant[];
BEGIN
    FOR next IN
        WITH RECURSIVE edge AS MATERIALIZED (
            SELECT * FROM _snowflake.dependant_edges(changes)
        ), path(address, depth, key_number) AS (
            SELECT dependant, 1, key_number FROM edge WHERE needs IS NULL
            UNION
            SELECT edge.dependant, depth + 1, path.key_number
            FROM path JOIN edge ON edge.needs = path.address WHERE depth < 500
        ), node AS (
            SELECT (address).*, max(depth) AS depth, array_agg(DISTINCT key_number) AS key_numbers
            FROM path GROUP BY address
        )
        SELECT n.*, c.*, object
        FROM node n, _snowflake.classify(n.classid, n.objid) c,
             pg_describe_object(n.classid, n.objid, n.objsubid) object
        ORDER BY n.depth, CASE WHEN c.kind = 'check' THEN (SELECT count(*) FROM _snowflake.table_tree(c.rel)) END,
                 object COLLATE "C"
    LOOP
        SELECT cardinality(objects) + 1, next.kind, next.classid, next.objid, next.rel, next.object, next.owner,
               next.key_numbers, CASE WHEN next.depth = 500 THEN 'view_cycle' END,
               CASE WHEN next.depth = 500 THEN 'it is, or depends on, part of a cycle of views or functions' END
        INTO d.position, d.kind, d.classid, d.objid, d.rel, d.object, d.owner, d.key_numbers, d.blocker_code, d.blocker;
        objects := objects || d;
    END LOOP;
    RETURN objects;
END
$$;

-- Statements that give a re-created object its comment, labels, owner and privileges back.
-- target is the object as COMMENT ON would name it.

CREATE FUNCTION _snowflake.role_sql(role oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;

-- reloptions as they are written between parentheses. NULL for none. Recent servers keep a column's
-- version among its options, and refuse to have it set.
CREATE FUNCTION _snowflake.options_sql(options text[], prefix text DEFAULT '') RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ')
    FROM pg_options_to_table(options) WHERE option_name <> 'pg_attver'
$$;

-- A label can mask or guard a column's values, so a column that copies them needs it too.
CREATE FUNCTION _snowflake.labels_sql(target text, catalog regclass, id oid, sub_id int)
RETURNS SETOF text LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT format('SECURITY LABEL FOR %I ON %s IS %L', l.provider, target, l.label)
    FROM pg_seclabel l WHERE (l.classoid, l.objoid, l.objsubid) = (catalog, id, sub_id);
END
$$;

CREATE FUNCTION _snowflake.notes_sql(target text, catalog regclass, id oid, sub_id int DEFAULT 0)
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('COMMENT ON %s IS %L', target, d.description)
        FROM pg_description d WHERE (d.classoid, d.objoid, d.objsubid) = (catalog, id, sub_id)
        UNION ALL
        SELECT * FROM _snowflake.labels_sql(target, catalog, id, sub_id)
        UNION ALL
        SELECT format('ALTER %s DEPENDS ON EXTENSION %I', target, e.extname)
        FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
        WHERE (d.classid, d.objid, d.objsubid) = (catalog, id, sub_id) AND d.deptype = 'x');
END
$$;

-- The GRANTs in an ACL, in its order, except that a grantor first gets its own grant option.
-- A grant records who made it, so one that the owner did not make is made as that role.
CREATE FUNCTION _snowflake.grants_sql(target text, acl aclitem[], owner oid, col name DEFAULT NULL)
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH item AS (
        SELECT grantor, grantee, is_grantable, min(ordinality) AS place,
               string_agg(privilege_type || coalesce(' (' || quote_ident(col) || ')', ''), ', ') AS privileges
        FROM aclexplode(acl) WITH ORDINALITY GROUP BY 1, 2, 3
    )
    SELECT ARRAY(
        SELECT CASE WHEN grantor = owner THEN statement
                    ELSE format('SET LOCAL ROLE %s; %s; SET LOCAL role = %L',
                                grantor::regrole, statement, current_setting('role')) END
        FROM item, format('GRANT %s ON %s TO %s%s', privileges, target, _snowflake.role_sql(grantee),
                          CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) statement
        ORDER BY greatest(place, (SELECT max(source.place) + 0.5 FROM item source
                                  WHERE source.grantee = item.grantor AND source.is_grantable
                                    AND item.grantor <> owner)), place)
$$;

-- A new object starts with its creator's default privileges, which the old one may not have had.
-- The creator is the caller, or else the owner.
-- object_type is 'r' for a relation and 'f' for a routine.
CREATE FUNCTION _snowflake.privileges_sql(target text, acl aclitem[], owner oid, object_type "char")
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS (
        SELECT d.defaclacl FROM pg_default_acl d
        WHERE (pg_get_userbyid(d.defaclrole) = current_user OR d.defaclrole = owner) AND d.defaclobjtype = object_type
    ), holder(role) AS (
        SELECT a.grantee FROM defaults, aclexplode(defaclacl) a UNION VALUES (0::oid), (owner)
    )
    SELECT format('REVOKE ALL ON %s FROM %s', target,
                  string_agg(_snowflake.role_sql(role), ', ' ORDER BY role::regrole::text))
           || _snowflake.grants_sql(target, coalesce(acl, acldefault(object_type, owner)), owner)
    FROM holder
    HAVING acl IS NOT NULL OR EXISTS (SELECT FROM defaults)
$$;

-- How ALTER TABLE sets a trigger's or rule's firing mode. NULL for the mode that it starts in.
CREATE FUNCTION _snowflake.firing_sql(mode "char") RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE mode WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' END
$$;
-- Captures indexes, and the constraints that have one. They are dropped and made again rather than
-- left to ALTER TABLE, which forgets the names and settings of a partitioned index's parts.

CREATE FUNCTION _snowflake.create_index_sql(index oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN t.spcname IS NULL THEN definition
                ELSE format('%s TABLESPACE %I%s', left(definition, length(definition) - length(predicate)),
                            t.spcname, predicate) END
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indexrelid
    LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace,
    pg_get_indexdef(index) definition,
    coalesce(' WHERE ' || pg_get_expr(i.indpred, i.indrelid), '') predicate
    WHERE i.indexrelid = index
$$;

-- pg_get_constraintdef leaves out the tablespace, and a key's storage parameters.
CREATE FUNCTION _snowflake.capture_key(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k record;
BEGIN
    SELECT x.conname, x.contype, c.oid::regclass AS index, c.relname, c.reloptions, t.spcname,
           c.relkind = 'i' AND NOT i.indisexclusion AS adopts_index, pg_get_constraintdef(x.oid) AS definition,
           format('ALTER TABLE ONLY %s ADD CONSTRAINT %I ', d.rel, x.conname) AS add,
           concat(CASE WHEN x.condeferrable THEN ' DEFERRABLE' END,
                  CASE WHEN x.condeferred THEN ' INITIALLY DEFERRED' END) AS timing
    INTO k
    FROM pg_constraint x
    JOIN pg_index i ON i.indexrelid = x.conindid
    JOIN pg_class c ON c.oid = x.conindid
    LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace
    WHERE x.oid = d.objid;
    d.drop_sql := format('ALTER TABLE %s DROP CONSTRAINT %I', d.rel, k.conname);
    d.settings_sql := _snowflake.notes_sql(format('CONSTRAINT %I ON %s', k.conname, d.rel), d.classid, d.objid);
    IF k.adopts_index THEN
        d.create_sql := ARRAY[_snowflake.create_index_sql(k.index)];
        d.constrain_sql := format('%s%s USING INDEX %I%s', k.add,
                                  CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, k.relname, k.timing);
    ELSE
        d.create_sql := ARRAY[
            concat(k.add, left(k.definition, length(k.definition) - length(k.timing)),
                   CASE WHEN k.contype <> 'x' THEN ' WITH (' || _snowflake.options_sql(k.reloptions) || ')' END,
                   k.timing),
            format('ALTER INDEX %s SET TABLESPACE ', k.index) || quote_ident(k.spcname)];
    END IF;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.index_attach_sql(index regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('ALTER INDEX %s ATTACH PARTITION %s', h.inhparent::regclass, index)
        FROM pg_inherits h WHERE h.inhrelid = index
        UNION ALL
        SELECT format('ALTER TABLE ONLY %s %s %I', i.indrelid::regclass, mark.clause, c.relname)
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid,
             LATERAL (VALUES (i.indisclustered, 'CLUSTER ON'),
                             (i.indisreplident, 'REPLICA IDENTITY USING INDEX')) mark(is_set, clause)
        WHERE i.indexrelid = index AND mark.is_set);
END
$$;

-- The index that a dependant is, or that its constraint has.
CREATE FUNCTION _snowflake.index_of(d _snowflake.dependant) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN d.kind = 'index' THEN d.objid
                WHEN d.kind IN ('key', 'exclusion') THEN (SELECT k.conindid FROM pg_constraint k WHERE k.oid = d.objid)
           END;
END
$$;

CREATE FUNCTION _snowflake.capture_index(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    index regclass := _snowflake.index_of(d);
    i record;
BEGIN
    IF d.kind = 'index' THEN
        d.drop_sql := format('DROP INDEX %s', index);
        d.create_sql := ARRAY[_snowflake.create_index_sql(index)];
    ELSE
        d := _snowflake.capture_key(d);
    END IF;
    d.attach_sql := _snowflake.index_attach_sql(index);
    d.settings_sql := d.settings_sql || _snowflake.notes_sql('INDEX ' || index::text, 'pg_class', index) || ARRAY(
        SELECT format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s', index, a.attnum, a.attstattarget)
        FROM pg_attribute a WHERE a.attrelid = index AND a.attstattarget >= 0);

    SELECT c.relispartition, c.relkind = 'i' AND NOT x.indisvalid AS is_broken
    INTO i FROM pg_index x JOIN pg_class c ON c.oid = x.indexrelid WHERE x.indexrelid = index;
    IF i.relispartition THEN
        d.drop_sql := NULL;
    END IF;
    IF i.is_broken THEN
        SELECT 'invalid_index', 'it is invalid; drop it or REINDEX it' INTO d.blocker_code, d.blocker;
    END IF;
    RETURN d;
END
$$;

-- Captures foreign keys and checks.

-- A partitioned table's foreign key adopts a matching one on a partition, and copies itself to the
-- rest. So a partition's copy that differs in name or validity is added first.
CREATE FUNCTION _snowflake.capture_foreign_key(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part record;
BEGIN
    FOR part IN
        WITH RECURSIVE tree AS (
            SELECT k.oid, k.conrelid, k.conname, k.convalidated, true AS is_added, 0 AS level
            FROM pg_constraint k WHERE k.oid = d.objid
            UNION ALL
            SELECT k.oid, k.conrelid, k.conname, k.convalidated,
                   (k.conname, k.convalidated) <> (tree.conname, tree.convalidated), tree.level + 1
            FROM tree JOIN pg_inherits i ON i.inhparent = tree.conrelid
            JOIN pg_constraint k ON k.conrelid = i.inhrelid AND k.conparentid = tree.oid
        )
        SELECT *, conrelid::regclass AS rel FROM tree ORDER BY level DESC, conrelid::regclass::text
    LOOP
        IF part.is_added THEN
            d.create_sql := d.create_sql || format('ALTER TABLE %s ADD CONSTRAINT %I %s',
                                                   part.rel, part.conname, pg_get_constraintdef(part.oid));
        END IF;
        IF part.level = 0 THEN
            d.drop_sql := format('ALTER TABLE %s DROP CONSTRAINT %I', part.rel, part.conname);
        END IF;
        d.settings_sql := d.settings_sql || _snowflake.notes_sql(
            format('CONSTRAINT %I ON %s', part.conname, part.rel), d.classid, part.oid);
    END LOOP;
    RETURN d;
END
$$;

-- A check is made without reading a row, so that only its validation, which runs as the owner,
-- evaluates it. One that a table only inherits comes and goes with the parent's, which is made after
-- it in the order of dependants, and is validated with that unless the parent's is NOT VALID.
CREATE FUNCTION _snowflake.capture_check(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k record;
    notes text[];
BEGIN
    SELECT c.conname, c.conislocal, c.convalidated INTO k FROM pg_constraint c WHERE c.oid = d.objid;
    notes := _snowflake.notes_sql(format('CONSTRAINT %I ON %s', k.conname, d.rel), d.classid, d.objid);
    IF k.conislocal THEN
        d.drop_sql := format('ALTER TABLE %s DROP CONSTRAINT %I', d.rel, k.conname);
        d.create_sql := ARRAY[format('ALTER TABLE %s ADD CONSTRAINT %I %s%s', d.rel, k.conname,
                                     pg_get_constraintdef(d.objid), CASE WHEN k.convalidated THEN ' NOT VALID' END)];
        d.settings_sql := notes;
    ELSE
        d.late_sql := notes;
    END IF;
    IF k.convalidated AND (k.conislocal OR NOT EXISTS (
        SELECT FROM pg_inherits i JOIN pg_constraint parent ON parent.conrelid = i.inhparent
        WHERE i.inhrelid = d.rel AND parent.conname = k.conname AND parent.convalidated))
    THEN
        d.validate_sql := format('ALTER TABLE %s VALIDATE CONSTRAINT %I', d.rel, k.conname);
    END IF;
    RETURN d;
END
$$;

-- Captures views and materialized views. Their indexes, triggers, rules and column defaults are
-- dependants in their own right.

CREATE FUNCTION _snowflake.view_columns_sql(view regclass, owner oid) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT statement
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid,
             format('ALTER MATERIALIZED VIEW %s ALTER COLUMN %I SET ', view, a.attname) alter_column,
             unnest(ARRAY[
                 CASE WHEN a.attstattarget >= 0 THEN alter_column || 'STATISTICS ' || a.attstattarget::text END,
                 alter_column || '(' || _snowflake.options_sql(a.attoptions) || ')',
                 alter_column || 'STORAGE ' || CASE nullif(a.attstorage, t.typstorage)
                     WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
                 alter_column || 'COMPRESSION ' || CASE a.attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END]
                 || _snowflake.notes_sql(format('COLUMN %s.%I', view, a.attname), 'pg_class', view, a.attnum)
                 || CASE WHEN a.attacl IS NOT NULL
                         THEN _snowflake.grants_sql('TABLE ' || view::text, a.attacl, owner, a.attname) END
             ) WITH ORDINALITY s(statement, place)
        WHERE a.attrelid = view AND a.attnum > 0 AND statement IS NOT NULL
        ORDER BY a.attnum, place);
END
$$;

CREATE FUNCTION _snowflake.capture_view(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := format('%s %s', upper(d.kind COLLATE "C"), d.rel);
    v record;
BEGIN
    SELECT c.relacl, c.reltype, c.relreplident, c.relkind = 'm' AS is_stored, c.relispopulated, c.relpersistence,
           concat(' USING ' || quote_ident(am.amname),
                  ' WITH (' || nullif(concat_ws(', ', _snowflake.options_sql(c.reloptions),
                                      _snowflake.options_sql(toast.reloptions, 'toast.')), '') || ')',
                  ' TABLESPACE ' || quote_ident(space.spcname)) AS clauses
    INTO v
    FROM pg_class c
    LEFT JOIN pg_am am ON am.oid = c.relam
    LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
    LEFT JOIN pg_tablespace space ON space.oid = c.reltablespace
    WHERE c.oid = d.rel;

    d.drop_sql := 'DROP ' || target;
    d.create_sql := ARRAY[format(E'CREATE %s%s AS\n%s%s', target, v.clauses, rtrim(pg_get_viewdef(d.rel), ';'),
                                 CASE WHEN v.is_stored THEN ' WITH NO DATA' END)];
    d.settings_sql := ARRAY[
            format('ALTER %s OWNER TO %s', target, d.owner::regrole),
            CASE WHEN v.is_stored AND v.relreplident = 'f' THEN format('ALTER %s REPLICA IDENTITY FULL', target) END]
        || _snowflake.notes_sql(target, d.classid, d.objid)
        || _snowflake.notes_sql('TYPE ' || v.reltype::regtype::text, 'pg_type', v.reltype)
        || _snowflake.privileges_sql('TABLE ' || d.rel::text, v.relacl, d.owner, 'r')
        || _snowflake.view_columns_sql(d.rel, d.owner);
    IF v.is_stored AND v.relispopulated THEN
        d.contents := 'refresh';
    END IF;
    IF v.relpersistence = 't'
       AND pg_is_other_temp_schema((SELECT c.relnamespace FROM pg_class c WHERE c.oid = d.rel)) THEN
        SELECT 'temporary_view', 'it is a temporary view of another connection; drop it there'
        INTO d.blocker_code, d.blocker;
    END IF;
    RETURN d;
END
$$;
-- Captures routines that have a parsed SQL body, or that take or return a dependent view's rows.

CREATE FUNCTION _snowflake.capture_function(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := 'ROUTINE ' || d.objid::regprocedure::text;
BEGIN
    d.drop_sql := 'DROP ' || target;
    d.create_sql := ARRAY[rtrim(pg_get_functiondef(d.objid), E'\n')];
    d.settings_sql := ARRAY[format('ALTER %s OWNER TO %s', target, d.owner::regrole)]
        || _snowflake.notes_sql(target, d.classid, d.objid)
        || _snowflake.privileges_sql(target, (SELECT p.proacl FROM pg_proc p WHERE p.oid = d.objid), d.owner, 'f');
    RETURN d;
END
$$;
-- Captures triggers, rules, policies, column defaults, statistics objects and places in publications.

CREATE FUNCTION _snowflake.capture_trigger(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part record;
BEGIN
    d.drop_sql := (SELECT format('DROP TRIGGER %I ON %s', t.tgname, d.rel) FROM pg_trigger t WHERE t.oid = d.objid);
    d.create_sql := ARRAY[pg_get_triggerdef(d.objid)];
    FOR part IN  -- the trigger, then its copies on partitions
        WITH RECURSIVE tree AS (
            SELECT t.oid, t.tgrelid, t.tgname, t.tgenabled, 0 AS level FROM pg_trigger t WHERE t.oid = d.objid
            UNION ALL
            SELECT t.oid, t.tgrelid, t.tgname, t.tgenabled, tree.level + 1
            FROM tree JOIN pg_trigger t ON t.tgparentid = tree.oid
        )
        SELECT *, tgrelid::regclass AS rel FROM tree ORDER BY level, tgrelid::regclass::text
    LOOP
        d.settings_sql := d.settings_sql
            || (format('ALTER TABLE ONLY %s ', part.rel) || _snowflake.firing_sql(part.tgenabled)
                || format(' TRIGGER %I', part.tgname))
            || _snowflake.notes_sql(format('TRIGGER %I ON %s', part.tgname, part.rel), d.classid, part.oid);
    END LOOP;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.capture_rule(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT 'DROP ' || target,
           ARRAY[rtrim(pg_get_ruledef(r.oid), ';')],
           (format('ALTER TABLE %s ', d.rel) || _snowflake.firing_sql(r.ev_enabled) || format(' RULE %I', r.rulename))
               || _snowflake.notes_sql(target, d.classid, d.objid)
    INTO d.drop_sql, d.create_sql, d.settings_sql
    FROM pg_rewrite r, format('RULE %I ON %s', r.rulename, d.rel) target WHERE r.oid = d.objid;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.capture_policy(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT 'DROP ' || target,
           ARRAY[format('CREATE %s AS %s FOR %s TO %s%s%s', target,
                  CASE WHEN p.polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                  CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                                WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                  (SELECT string_agg(_snowflake.role_sql(role), ', ') FROM unnest(p.polroles) role),
                  ' USING (' || visible || ')', ' WITH CHECK (' || writable || ')')],
           _snowflake.notes_sql(target, d.classid, d.objid)
    INTO d.drop_sql, d.create_sql, d.settings_sql
    FROM pg_policy p, format('POLICY %I ON %s', p.polname, d.rel) target,
         pg_get_expr(p.polqual, p.polrelid) visible, pg_get_expr(p.polwithcheck, p.polrelid) writable
    WHERE p.oid = d.objid;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.capture_default(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT alter_column || ' DROP DEFAULT',
           ARRAY[alter_column || ' SET DEFAULT ' || pg_get_expr(x.adbin, x.adrelid)]
    INTO d.drop_sql, d.create_sql
    FROM pg_attrdef x JOIN pg_attribute a ON (a.attrelid, a.attnum) = (x.adrelid, x.adnum),
         format('ALTER TABLE ONLY %s ALTER COLUMN %I', d.rel, a.attname) alter_column
    WHERE x.oid = d.objid;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.capture_statistics(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT 'DROP ' || target,
           ARRAY[pg_get_statisticsobjdef(s.oid)],
           ARRAY[format('ALTER %s OWNER TO %s', target, d.owner::regrole),
                 CASE WHEN s.stxstattarget >= 0 THEN format('ALTER %s SET STATISTICS %s', target, s.stxstattarget) END]
               || _snowflake.notes_sql(target, d.classid, d.objid)
    INTO d.drop_sql, d.create_sql, d.settings_sql
    FROM pg_statistic_ext s, format('STATISTICS %s.%I', s.stxnamespace::regnamespace, s.stxname) target
    WHERE s.oid = d.objid;
    RETURN d;
END
$$;

-- Only a column list or row filter depends on a column. The catalog has them from
-- PostgreSQL 15, hence the dynamic query.
CREATE FUNCTION _snowflake.capture_publication(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name;
    columns text;
    row_filter text;
BEGIN
    EXECUTE format(
        'SELECT p.pubname, pg_get_expr(r.prqual, r.prrelid),
                (SELECT string_agg(quote_ident(a.attname), %L ORDER BY a.attnum) FROM pg_attribute a
                 WHERE a.attrelid = r.prrelid AND a.attnum = ANY (r.prattrs))
         FROM %s r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.oid = $1', ', ', d.classid)
    INTO publication, row_filter, columns USING d.objid;
    d.drop_sql := format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, d.rel);
    d.create_sql := ARRAY[format('ALTER PUBLICATION %I ADD TABLE ONLY %s%s%s', publication, d.rel,
                                 ' (' || columns || ')', ' WHERE (' || row_filter || ')')];
    RETURN d;
END
$$;
-- Puts together all that a job will touch.

CREATE FUNCTION _snowflake.capture(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE d.kind
    WHEN 'index', 'key', 'exclusion' THEN d := _snowflake.capture_index(d);
    WHEN 'view', 'materialized view' THEN d := _snowflake.capture_view(d);
    WHEN 'foreign key' THEN d := _snowflake.capture_foreign_key(d);
    WHEN 'check' THEN d := _snowflake.capture_check(d);
    WHEN 'function' THEN d := _snowflake.capture_function(d);
    WHEN 'trigger' THEN d := _snowflake.capture_trigger(d);
    WHEN 'rule' THEN d := _snowflake.capture_rule(d);
    WHEN 'policy' THEN d := _snowflake.capture_policy(d);
    WHEN 'default' THEN d := _snowflake.capture_default(d);
    WHEN 'statistics' THEN d := _snowflake.capture_statistics(d);
    WHEN 'publication' THEN d := _snowflake.capture_publication(d);
    ELSE
        d.blocker_code := 'unsupported_dependant';
        d.blocker := CASE WHEN d.classid = 'pg_class'::regclass
            THEN 'it is generated from the key, or has the type of a view that uses the key, and could not be '
                 'put back in its place; drop it first and add it again afterwards'
            ELSE 'it depends on the key and cannot be re-created; drop it first and create it again afterwards' END;
    END CASE;
    d.create_sql := array_remove(d.create_sql, NULL);
    d.settings_sql := array_remove(d.settings_sql, NULL);
    RETURN d;
END
$$;

-- Whether merely parsing a statement can run a domain's check, as with '{1}'::positive[].
CREATE FUNCTION _snowflake.has_checked_literal(statement text) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_has_checked_literal' LANGUAGE c STABLE STRICT;

-- Whether the caller must not parse these statements, but leave that to their owner.
CREATE FUNCTION _snowflake.is_for_owner_only(statements text[], owner oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    RETURN pg_get_userbyid(owner) <> current_user
       AND EXISTS (SELECT FROM unnest(statements) s WHERE _snowflake.has_checked_literal(s));
END
$$;

-- Making an index takes the CREATE privilege on its schema, which a table's owner may lack. ALTER
-- TABLE rebuilds one without it, and for an unpartitioned table forgets only its settings. But it
-- parses the definition as the caller.
CREATE FUNCTION _snowflake.is_left_to_rewrite(d _snowflake.dependant) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN d.kind IN ('index', 'key', 'exclusion') AND d.drop_sql IS NOT NULL AND EXISTS (
        SELECT FROM pg_class c
        WHERE c.oid = d.rel AND c.relkind = 'r' AND NOT has_schema_privilege(c.relnamespace, 'CREATE'))
        AND NOT _snowflake.is_for_owner_only(d.create_sql, d.owner);
END
$$;

-- A materialized view keeps its rows, so that a snapshot stays the one that it was. But after a
-- remapping any of its columns may have been computed from old keys, and saved rows that have a
-- dependent view's type would stop that view being dropped.
CREATE FUNCTION _snowflake.can_keep_contents(d _snowflake.dependant, remapped_keys int[], dependent_relations oid[])
RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT d.key_numbers && remapped_keys AND NOT EXISTS (
        SELECT FROM pg_attribute a JOIN pg_type t ON a.atttypid IN (t.oid, t.typarray)
        WHERE a.attrelid = d.rel AND t.typrelid = ANY (dependent_relations))
$$;

-- The dependants with their SQL. The settings are those that change how PostgreSQL prints a
-- definition; _snowflake.run pins those that change how it reads one.
CREATE FUNCTION _snowflake.dependants(method text, changes _snowflake.column_change[]) RETURNS _snowflake.dependant[]
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    objects _snowflake.dependant[] := _snowflake.dependant_objects(changes);
    relations oid[] := ARRAY(SELECT DISTINCT o.rel FROM unnest(objects) o);
    remapped_keys int[] := ARRAY(SELECT DISTINCT unnest(c.key_numbers) FROM unnest(changes) c WHERE c.remaps);
    d _snowflake.dependant;
    captured _snowflake.dependant[] := '{}'::_snowflake.dependant[];
BEGIN
    FOREACH d IN ARRAY objects LOOP
        d := _snowflake.capture(d);
        IF method <> 'shadow' AND _snowflake.is_left_to_rewrite(d) THEN
            SELECT NULL, NULL::text[], NULL, NULL::text[] INTO d.drop_sql, d.create_sql, d.constrain_sql, d.attach_sql;
        END IF;
        IF d.contents IS NOT NULL AND _snowflake.can_keep_contents(d, remapped_keys, relations) THEN
            d.contents := 'keep';
        END IF;
        captured := captured || d;
    END LOOP;
    RETURN captured;
END
$$;

-- Without with_sql it locks none of the user's relations, and so can tell what to lock. `family` is
-- for a caller that has adjusted it.
CREATE FUNCTION _snowflake.discover(
    job _snowflake.job, with_sql boolean DEFAULT true, family _snowflake.member[] DEFAULT NULL)
RETURNS _snowflake.migration LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    m.job := job;
    m.family := coalesce(family, _snowflake.family(job));
    m.changes := _snowflake.column_changes(job, m.family);
    m.dependants := CASE WHEN with_sql THEN _snowflake.dependants(job.method, m.changes)
                         ELSE _snowflake.dependant_objects(m.changes) END;
    RETURN m;
END
$$;

-- What SQL cannot do; see src/pg/migrate.

-- Runs one SELECT, INSERT or UPDATE on tables that the caller owns, with their triggers, rules and
-- forced row-level security out of the way. A write returns one row: the number of rows written.
CREATE FUNCTION _snowflake.run_on_all_rows(statement text) RETURNS SETOF record
    AS 'MODULE_PATHNAME_migrate', 'snowflake_run_unseen' LANGUAGE c STRICT;

-- Runs a statement under a search path: all of it as `owner`, or just the users' functions that it calls.
-- One that has_checked_literal() always runs wholly as `owner`.
CREATE FUNCTION _snowflake.execute(statement text, owner oid, as_owner boolean, search_path text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_execute' LANGUAGE c STRICT;

-- The map's new_id for old_id. If it has none, `otherwise`; and if that is NULL, an error.
CREATE FUNCTION _snowflake.look_up(map regclass, old_id anyelement, otherwise anycompatible) RETURNS anycompatible
    AS 'MODULE_PATHNAME_migrate', 'snowflake_look_up' LANGUAGE c STABLE PARALLEL RESTRICTED;

CREATE FUNCTION _snowflake.look_up_each(map regclass, old_ids anyarray, otherwise anycompatiblearray)
RETURNS anycompatiblearray
    AS 'MODULE_PATHNAME_migrate', 'snowflake_look_up_each' LANGUAGE c STABLE PARALLEL RESTRICTED;

CREATE FUNCTION _snowflake.fill_view(view regclass, query text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_fill_view' LANGUAGE c STRICT;


-- Takes or releases ACCESS EXCLUSIVE, which outlives COMMIT.
CREATE FUNCTION _snowflake.hold_lock(rel regclass, hold boolean) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_hold_lock' LANGUAGE c STRICT;
-- Takes a set of locks, all or none, without holding the application up for longer than lock_timeout at a time.
--
-- Waiting for one lock while holding another can deadlock, and the victim would be the application, which began to
-- wait first. So the only long wait is for a single relation, with nothing held. The rest follow in a fixed order
-- within a short time; if one is busy, all are given up and the next round waits for that one instead.
--
-- Busy writers take tables in both orders (a child's insert checks its parent), and would then always hold the one
-- that we need next. So every second round has two stages: SHARE, which stops the writers but lets foreign key checks
-- pass, and then the full lock on each table as it falls quiet.

CREATE FUNCTION _snowflake.lock_set(m _snowflake.migration) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT wanted.rel
        FROM (SELECT f.rel FROM unnest(m.family) f WHERE f.changes OR f.is_key
              UNION SELECT d.rel FROM unnest(m.dependants) d
              UNION SELECT _snowflake.table_tree(side)
                    FROM unnest(m.dependants) d JOIN pg_constraint k ON k.oid = d.objid,
                         unnest(ARRAY[k.conrelid, k.confrelid]) side
                    WHERE d.kind = 'foreign key'
              UNION SELECT s.seq FROM unnest((m.job).keys) k, _snowflake.key_sequences(k.tbl, k.col) s
                    WHERE s.is_owned_by_key OR NOT s.is_shared) wanted
        JOIN pg_class c ON c.oid = wanted.rel
        WHERE pg_has_role(c.relowner, 'USAGE') AND NOT pg_is_other_temp_schema(c.relnamespace)
        ORDER BY 1);
END
$$;

-- Turns SHARE into ACCESS EXCLUSIVE if nobody else holds the table.
CREATE FUNCTION _snowflake.try_upgrade_lock(rel regclass) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_try_upgrade_lock' LANGUAGE c STRICT;

-- The second stage, which polls: a reader that went on to write would be failed as a deadlock if we were in the
-- queue. Returns the table that stayed busy, or NULL.
CREATE FUNCTION _snowflake.upgrade_locks(tables regclass[], deadline timestamptz) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
DECLARE
    rel regclass;
BEGIN
    FOREACH rel IN ARRAY tables LOOP
        WHILE NOT _snowflake.try_upgrade_lock(rel) LOOP
            IF clock_timestamp() > deadline THEN
                RETURN rel;
            END IF;
            PERFORM pg_sleep(0.001);
        END LOOP;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN rel;
END
$$;

-- One round. Returns NULL with all the locks held, or the busy relation with none. The first relation has until the
-- deadline (NULL for ever), and the rest have `patience`. LOCK TABLE refuses sequences and materialized views, and
-- spreads from a view to its tables, so those are locked by giving them the owner that they have.
CREATE FUNCTION _snowflake.try_lock(
    rels regclass[], mode text, contested regclass, deadline timestamptz, patience interval, is_staged boolean)
RETURNS regclass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    next record;
    wanted regclass;
    staged regclass[] := '{}'::regclass[];
BEGIN
    FOR next IN  -- in the order of a query: views from the outside in, tables, then sequences
        SELECT c.oid::regclass AS rel, c.relkind IN ('r', 'p') AS is_table, c.relowner::regrole AS owner
        FROM pg_class c WHERE c.oid = ANY (rels::oid[])
        ORDER BY c.oid IS DISTINCT FROM contested OR is_staged, c.relkind <> 'v', c.relkind = 'S', c.relispartition,
                 CASE WHEN c.relkind = 'v' THEN -c.oid::bigint ELSE c.oid::bigint END
    LOOP
        wanted := next.rel;
        PERFORM set_config('lock_timeout', CASE WHEN deadline IS NULL THEN '0' ELSE
            greatest(1, ceil(1000 * extract(epoch FROM deadline - clock_timestamp())))::text END, true);
        EXECUTE CASE WHEN NOT next.is_table THEN format('ALTER TABLE %s OWNER TO %s', next.rel, next.owner)
                     ELSE format('LOCK TABLE ONLY %s IN %s MODE', next.rel,
                                 CASE WHEN is_staged THEN 'SHARE' ELSE mode END) END;
        IF is_staged AND next.is_table THEN
            staged := staged || next.rel;
        END IF;
        deadline := least(deadline, clock_timestamp() + patience);
    END LOOP;
    wanted := _snowflake.upgrade_locks(staged, deadline);
    IF wanted IS NOT NULL THEN
        RAISE lock_not_available;
    END IF;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN wanted;
END
$$;

-- Autovacuum gives way only to a request that has waited for deadlock_timeout. This one can wait so long, because no
-- reader or writer queues behind it. Returns the busy table, or NULL.
CREATE FUNCTION _snowflake.displace_autovacuum(rels regclass[]) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    vacuumed regclass;
BEGIN
    PERFORM pg_stat_clear_snapshot();
    FOR vacuumed IN
        SELECT l.relation FROM pg_locks l JOIN pg_stat_activity a USING (pid) JOIN pg_class c ON c.oid = l.relation
        WHERE l.relation = ANY (rels::oid[]) AND l.mode = 'ShareUpdateExclusiveLock' AND l.granted
          AND a.usesysid IS NULL AND a.datname = current_database() AND c.relkind = 'r'
    LOOP
        IF _snowflake.try_lock(ARRAY[vacuumed], 'SHARE UPDATE EXCLUSIVE', NULL,
                               clock_timestamp() + current_setting('deadlock_timeout')::interval + interval '1 s',
                               NULL, false) IS NOT NULL
        THEN
            RETURN vacuumed;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- One attempt: rounds until `timeout` is over. `round` and `busy` carry on from the attempt before, and busy ends as
-- NULL if all the locks are held. Once a relation is held a long wait is likely to be a deadlock, so only every fifth
-- round sits it out, and none for so long that the application's deadlock_timeout would run out.
CREATE FUNCTION _snowflake.attempt_lock(
    rels regclass[], mode text, timeout interval, INOUT round int, INOUT busy regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    vacuumed regclass;
    deadline timestamptz;
BEGIN
    vacuumed := CASE WHEN mode <> 'ACCESS SHARE' THEN _snowflake.displace_autovacuum(rels) END;
    IF vacuumed IS NOT NULL THEN
        busy := vacuumed;
        RAISE lock_not_available;  -- as at the end
    END IF;
    deadline := clock_timestamp() + timeout;
    FOR turn IN 1..1000 LOOP
        round := round + 1;
        busy := _snowflake.try_lock(
            rels, mode, busy, deadline,
            least(current_setting('deadlock_timeout')::interval / 4, CASE WHEN round % 5 <> 0 THEN timeout / 5 END),
            is_staged => mode = 'ACCESS EXCLUSIVE' AND round > 2 AND round % 2 = 1);
        IF busy IS NULL THEN
            RETURN;
        END IF;
        EXIT WHEN clock_timestamp() + interval '1 ms' >= deadline;
    END LOOP;
    RAISE lock_not_available;  -- to let go of what autovacuum gave up
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.lock_holders(rel regclass) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT string_agg(
               format('%s holds %s%s.', coalesce('Process ' || l.pid, 'A prepared transaction'), l.modes,
                      ' (' || nullif(concat_ws(', ', 'role ' || a.usename,
                                               'application ' || nullif(a.application_name, ''),
                                               a.state, 'last query: ' || left(a.query, 100)), '') || ')'),
               E'\n' ORDER BY l.pid)
    FROM (SELECT pid, string_agg(mode, ', ') AS modes FROM pg_locks
          WHERE locktype = 'relation' AND relation = rel AND granted AND pid IS DISTINCT FROM pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          GROUP BY pid) l
    LEFT JOIN pg_stat_activity a USING (pid)
$$;

-- Each attempt lasts at most lock_timeout. The queue that formed behind it then gets twice as long to clear.
CREATE FUNCTION _snowflake.lock(job _snowflake.job, rels regclass[], mode text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    timeout interval := nullif(set_config('lock_timeout', job.lock_timeout, true)::interval, interval '0');
    began_at timestamptz;
    round int := 0;
    busy regclass;
BEGIN
    FOR attempt IN 0..job.retries LOOP
        IF attempt > 0 THEN
            IF (attempt - 1) % greatest(job.retries / 10, 1) = 0 THEN
                RAISE NOTICE 'waiting for a lock on %, retry % of %', busy, attempt, job.retries
                    USING DETAIL = coalesce(_snowflake.lock_holders(busy), 'Its holder has let go.');
            END IF;
            PERFORM pg_sleep(least(2 * extract(epoch FROM clock_timestamp() - began_at), 1) + 0.02 + 0.03 * random());
        END IF;
        began_at := clock_timestamp();
        SELECT a.round, a.busy INTO round, busy FROM _snowflake.attempt_lock(rels, mode, timeout, round, busy) a;
        IF busy IS NULL THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = format('could not lock %s', busy),
        DETAIL = coalesce(_snowflake.lock_holders(busy), 'Its holder has let go since.'),
        HINT = 'Let that transaction end, or raise lock_timeout or retries; then run this again.';
END
$$;
-- Makes steps, and runs them.

-- No row if there is no statement.
CREATE FUNCTION _snowflake.step_of(
    code text, object text, action text, statements text[], owner oid, bytes bigint DEFAULT NULL,
    lock text DEFAULT 'ACCESS EXCLUSIVE', as_owner boolean DEFAULT false)
RETURNS SETOF _snowflake.step LANGUAGE plpgsql IMMUTABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    statements := array_remove(statements, NULL);
    IF cardinality(statements) > 0 THEN
        RETURN NEXT ROW(code, object, action, lock, bytes, statements, owner, as_owner)::_snowflake.step;
    END IF;
END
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
            PERFORM _snowflake.execute(statement, coalesce(step.owner, caller), step.as_owner IS TRUE, path);
        END LOOP;
    END LOOP;
EXCEPTION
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

-- The time that a renumbered row's ID is to carry.

CREATE FUNCTION _snowflake.time_literal(instant timestamptz) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC AS $$
    SELECT format('%L::timestamptz', instant)
$$;

-- The time in a version 7 or 1 UUID, otherwise NULL. Version 1 counts 100 ns from 1582.
-- Its body is parsed at installation, so it needs no SET clause and is inlined. The casts make each
-- operator an exact match, which nothing in the extension's schema can outbid.
CREATE FUNCTION _snowflake.uuid_time(id uuid) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN get_byte(uuid_send(id), 8) >> 6 = 2 THEN
    CASE get_byte(uuid_send(id), 6) >> 4
    WHEN 7 THEN to_timestamp((('x' || substr(id::text, 1, 8) || substr(id::text, 10, 4))::bit(48)::bigint::numeric
                              / 1000.0)::float8)
    WHEN 1 THEN to_timestamp(((('x' || substr(id::text, 16, 3) || substr(id::text, 10, 4)
                                || substr(id::text, 1, 8))::bit(60)::bigint / 10000 - 12219292800000)::numeric
                              / 1000.0)::float8)
    END
END;

-- The time in a ULID, a KSUID or a cuid, going by its shape; otherwise NULL.
CREATE FUNCTION _snowflake.text_time(id text) RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'snowflake_text_time' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The time that the key of the row aliased k holds, or NULL.
--
-- Random keys can look dated. Hashes cast to uuid have random version bits, so a column with any
-- value outside RFC 9562's variant is taken to hold such, and an impossible time in it to be none.
-- Random text can have the shape of a KSUID or a cuid, and then lies mostly in the future; so one
-- such value more than a day ahead means that none of them holds a time. A ULID's shape is no accident.
CREATE FUNCTION _snowflake.own_time_sql(k _snowflake.key, migration_time timestamptz) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := format('k.%I', k.col);
    id text := _snowflake.cast_sql(key, _snowflake.base_type(k.tbl, k.col), 'uuid', or_null => true);
    from_uuid text := format(
        'CASE WHEN %1$s BETWEEN %3$s AND %2$s THEN %1$s WHEN %1$s IS NOT NULL AND NOT EXISTS '
        '(SELECT FROM %4$s k WHERE get_byte(uuid_send(%5$s), 8) >> 6 <> 2 AND %5$s NOT IN (%6$L, %7$L)) THEN %1$s END',
        format('_snowflake.uuid_time(%s)', id), _snowflake.time_literal(migration_time),
        _snowflake.time_literal((_snowflake.layout_info(k.layout)).epoch), k.tbl, id, repeat('0', 32), repeat('f', 32));
BEGIN
    RETURN CASE k.kind WHEN 'uuid' THEN from_uuid WHEN 'text' THEN format(
        'coalesce(CASE WHEN length(%1$s) = 26 OR NOT EXISTS (SELECT FROM %2$s k WHERE length(%1$s) <> 26 '
        'AND _snowflake.text_time(%1$s) > %3$s) THEN _snowflake.text_time(%1$s) END, %4$s)',
        key || '::text', k.tbl, _snowflake.time_literal(migration_time + interval '24 hours'), from_uuid) END;
END
$$;

-- The time of the row aliased k, before any clamping.
CREATE FUNCTION _snowflake.time_sql(k _snowflake.key, migration_time timestamptz) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.base_type(k.tbl, k.time_from) = 'timestamptz'::regtype THEN
        RETURN format('k.%I::timestamptz', k.time_from);
    ELSIF k.time_from IS NOT NULL THEN
        RETURN format('(k.%I::timestamp AT TIME ZONE %L)', k.time_from, k.time_zone);
    END IF;
    RETURN format('coalesce(%s)',
                  concat_ws(', ', _snowflake.own_time_sql(k, migration_time), _snowflake.time_literal(migration_time)));
END
$$;

-- From `since` to `instant`. Going through extract() and numeric costs more than the map's sort.
CREATE FUNCTION _snowflake.microseconds(instant timestamptz, since timestamptz) RETURNS bigint
    AS 'int8mi' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;

-- The map: a table that gives each old key its new ID.

-- The ID at the epoch with the key's worker and the given sequence number.
CREATE FUNCTION _snowflake.epoch_id(k _snowflake.key, sequence int) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record;
BEGIN
    SELECT * INTO info FROM _snowflake.layout_info(k.layout);
    IF info.datacenter_bits = 0 THEN
        RETURN _snowflake.compose(info.epoch, k.worker, sequence, k.layout);
    END IF;
    RETURN _snowflake.compose(info.epoch, (k.worker % (1::bigint << info.worker_bits))::int, sequence, k.layout,
                      k.worker >> info.worker_bits);
END
$$;

-- A column of the key's table, aliased k, as the map holds old keys.
CREATE FUNCTION _snowflake.old_id_sql(k _snowflake.key, col name, or_null boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.cast_sql(format('k.%I', col), _snowflake.base_type(k.tbl, col), _snowflake.kind_type(k.kind),
                               or_null => or_null)
           || CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' ELSE '' END;
END
$$;

-- A query for (old_id, new_id), with one sort.
--
-- A slot is tick * (IDs a tick) + sequence. The row in place n of the time order takes the first
-- free slot at or after its own tick, which is n + the running maximum of (first slot - place).
-- It goes no higher than leaves room for the later rows below the tick of ceiling. Both bounds
-- rise strictly with n, so no two rows share a slot. Slots below zero give negative IDs.
CREATE FUNCTION _snowflake.map_query(k _snowflake.key, migration_time timestamptz, ceiling timestamptz)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record;
    per_tick bigint;
    tick_us bigint;
    base_id bigint := _snowflake.epoch_id(k, 0);
BEGIN
    SELECT * INTO info FROM _snowflake.layout_info(k.layout);
    per_tick := 1::bigint << info.sequence_bits;
    tick_us := (extract(epoch FROM info.tick) * 1000000)::bigint;
    RETURN format(
'SELECT old_id, CASE WHEN slot < 0 THEN slot ELSE slot / %1$s * %2$s + slot %% %1$s * %3$s + %4$s END AS new_id
FROM (SELECT old_id, least(place + max(first_slot - place) OVER (ROWS UNBOUNDED PRECEDING),
                           %5$s - (SELECT count(%6$I) FROM %7$s) + place - 1) AS slot
      FROM (SELECT old_id, row_number() OVER (ORDER BY us, old_id ROWS UNBOUNDED PRECEDING) AS place,
                   us / %8$s * %1$s AS first_slot
            FROM (SELECT %9$s AS old_id,
                         _snowflake.microseconds(greatest(least(%10$s, %11$s), %12$s), %12$s) AS us
                  FROM %7$s k WHERE k.%6$I IS NOT NULL) timed
            ORDER BY us, old_id) placed) slotted',
        per_tick,
        1::bigint << (info.datacenter_bits + info.worker_bits + info.process_bits + info.sequence_bits),
        CASE WHEN per_tick > 1 THEN _snowflake.epoch_id(k, 1) - base_id ELSE 0 END,
        base_id,
        _snowflake.microseconds(least(ceiling, info.last_instant), info.epoch) / tick_us * per_tick,
        k.col, k.tbl, tick_us, _snowflake.old_id_sql(k, k.col), _snowflake.time_sql(k, migration_time),
        _snowflake.time_literal(migration_time), _snowflake.time_literal(info.epoch));
END
$$;

-- The same for a key that has its IDs already: from the old keys to them, or to undo, back.
CREATE FUNCTION _snowflake.recorded_map_query(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s, %s FROM %s k WHERE k.%I IS NOT NULL AND k.%I IS NOT NULL',
                  _snowflake.old_id_sql(k, CASE k.change WHEN 'restore' THEN k.col ELSE k.keep_old_as END),
                  _snowflake.cast_sql(format('k.%I', target), _snowflake.base_type(k.tbl, target), k.new_id_type),
                  k.tbl, k.col, k.keep_old_as)
    FROM (SELECT CASE k.change WHEN 'restore' THEN k.keep_old_as ELSE k.col END) chosen(target)
$$;

-- The keys whose members are remapped.
CREATE FUNCTION _snowflake.mapped_keys(m _snowflake.migration) RETURNS SETOF _snowflake.key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT k FROM unnest((m.job).keys) k
    WHERE k.number IN (SELECT f.key_number FROM unnest(m.family) f WHERE f.remaps) ORDER BY k.number
$$;

-- The map does not outlive the transaction. Rows that crowd the present may spill up to a second
-- past it, which drop_map_step waits out.
CREATE FUNCTION _snowflake.make_map_step(k _snowflake.key, present timestamptz) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', _snowflake.column_name(k.tbl, k.col),
        CASE k.change WHEN 'renumber'
                      THEN format('give each row a new ID, in order of %s', coalesce(quote_ident(k.time_from), 'time'))
                      ELSE format('pair the IDs with the old keys in %I', k.keep_old_as) END,
        ARRAY[format('CREATE %s TABLE %s (old_id %s%s NOT NULL, new_id %s NOT NULL%s)',
                     (SELECT CASE c.relpersistence WHEN 't' THEN 'TEMPORARY' ELSE 'UNLOGGED' END
                      FROM pg_class c WHERE c.oid = k.tbl), k.map, _snowflake.kind_type(k.kind),
                     CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' END, k.new_id_type,
                     CASE k.change WHEN 'renumber'
                                   THEN ' CONSTRAINT rows_fit_between_epoch_and_now CHECK (new_id >= 0)' END),
              format(E'SET LOCAL search_path = pg_catalog, pg_temp;\nINSERT INTO %s\n%s', k.map,
                     CASE k.change WHEN 'renumber' THEN _snowflake.map_query(k, present, present + interval '1 second')
                                   ELSE _snowflake.recorded_map_query(k) END),
              format('CREATE UNIQUE INDEX ON %s (old_id)', k.map)],
        _snowflake.owner_of(k.tbl), _snowflake.tree_bytes(k.tbl));
END
$$;

CREATE FUNCTION _snowflake.drop_map_step(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'drop_map', _snowflake.column_name(k.tbl, k.col), 'let the clock pass the last new ID, and drop the map',
        ARRAY[CASE k.change WHEN 'renumber' THEN format(
                  'SELECT pg_sleep_until(least(_snowflake.timestamp_of(max(new_id), %L) + %L, clock_timestamp() + %L)) '
                  'FROM %s HAVING count(*) > 0', k.layout, (_snowflake.layout_info(k.layout)).tick, '2 seconds',
                  k.map) END,
              'DROP TABLE ' || k.map],
        _snowflake.owner_of(k.tbl));
END
$$;

-- Keeps the recorded conditions of polymorphic references true to their rows. When content type 7
-- is renumbered, "when content_type_id = 7" in another key's record takes the new ID too.

-- The references with a condition in all records that the caller can see, each with its key.
CREATE FUNCTION _snowflake.recorded_conditions()
RETURNS TABLE (tbl regclass, key name, rel regclass, col name, when_col name, when_value text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.tbl, s.key, r.rel, r.col, r.when_col, r.when_value
    FROM _snowflake.state s, unnest(_snowflake.recorded_references(_snowflake.record_of(s.tbl, s.key))) r
    WHERE s.record @? '$.columns[*].when_value' AND r.when_value IS NOT NULL
$$;

-- The text that a remapped member has in place of `value`. NULL if that is no key.
CREATE FUNCTION _snowflake.translated_value(k _snowflake.key, f _snowflake.member, value text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.value FROM _snowflake.run_on_all_rows(format(
        'SELECT (%s::%s)::text FROM (%s) map(old_id, new_id) WHERE old_id = %s',
        _snowflake.cast_sql('new_id', k.new_id_type, f.new_type_id), f.new_type, _snowflake.recorded_map_query(k),
        _snowflake.cast_sql(quote_literal(value), 'text', _snowflake.kind_type(k.kind), or_null => true))) r(value text)
$$;

-- An entry of a record's columns, after the migration.
CREATE FUNCTION _snowflake.translated_entry(m _snowflake.migration, entry jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT entry || jsonb_strip_nulls(jsonb_build_object('when_value', (
        SELECT _snowflake.translated_value(k, f, entry->>'when_value')
        FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
        WHERE f.remaps AND (f.rel, f.col) = ((entry->>'table')::regclass, entry->>'when_col') LIMIT 1)))
$$;

-- Call it while the keys' tables have both their IDs and their old keys. The two locks wait for
-- whoever else is writing a record: a migration of its key, or another translation.
CREATE FUNCTION _snowflake.translate_conditions(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    parent record;
BEGIN
    IF NOT EXISTS (SELECT FROM unnest(m.changes) c WHERE c.remaps) THEN
        RETURN;
    END IF;
    FOR parent IN
        SELECT DISTINCT r.tbl, r.key FROM _snowflake.recorded_conditions() r
        JOIN unnest(m.changes) c ON (c.rel, c.col) = (r.rel, r.when_col) WHERE c.remaps ORDER BY 1, 2
    LOOP
        PERFORM _snowflake.run(m.job, ARRAY(SELECT s FROM _snowflake.step_of(
            'lock', parent.tbl::text, 'lock it', ARRAY[format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', parent.tbl)],
            NULL) s));
        UPDATE _snowflake.state s SET updated_at = clock_timestamp() WHERE (s.tbl, s.key) = (parent.tbl, parent.key);
        PERFORM _snowflake.put_records(ARRAY(
            SELECT jsonb_set(r, '{columns}', (
                SELECT jsonb_agg(CASE WHEN entry ? 'when_value' THEN _snowflake.translated_entry(m, entry)
                                      ELSE entry END)
                FROM jsonb_array_elements(r->'columns') entry))
            FROM _snowflake.record_of(parent.tbl, parent.key) r WHERE r IS NOT NULL));
    END LOOP;
END
$$;
-- The column that keeps a renumbered key's old values.

-- Integers get room, since their sequence goes on.
CREATE FUNCTION _snowflake.old_column_type(tbl regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.type_class(base) = 'integer' THEN 'bigint'
                ELSE _snowflake.type_sql(
                    base, greatest(a.atttypmod, (SELECT max(typtypmod) FROM _snowflake.type_chain(a.atttypid))),
                                 a.attcollation) END
    FROM pg_attribute a, _snowflake.base_of(a.atttypid) base WHERE a.attrelid = tbl AND a.attname = col
$$;

-- An identity cannot move between columns, so the old keys get a new one that carries on from it.
CREATE FUNCTION _snowflake.old_sequence_sql(k _snowflake.key) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT CASE WHEN s.is_identity THEN format(
                   'ALTER TABLE %s ALTER COLUMN %I ADD GENERATED BY DEFAULT AS IDENTITY (INCREMENT %s %s %s START %s)',
                   k.tbl, k.keep_old_as, q.seqincrement,
                   CASE WHEN q.seqincrement > 0 THEN 'MINVALUE ' || q.seqmin END,
                   CASE WHEN q.seqincrement < 0 THEN 'MAXVALUE ' || q.seqmax END, q.seqstart)
               ELSE format('ALTER SEQUENCE %s OWNED BY %s.%I', s.seq, k.tbl, k.keep_old_as) END
        FROM _snowflake.key_sequences(k.tbl, k.col) s JOIN pg_sequence q ON q.seqrelid = s.seq
        WHERE s.seq = pg_get_serial_sequence(k.tbl::text, k.col)::regclass)
$$;

-- It reads the rows and the old identity as they are when it runs.
CREATE FUNCTION _snowflake.next_old_key_sql(k _snowflake.key) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT format('SELECT pg_catalog.setval(pg_catalog.pg_get_serial_sequence(%L, %L), '
                      '%s(%s(%I), coalesce(pg_catalog.pg_sequence_last_value(%L), %L))) FROM %s',
                      k.tbl, k.keep_old_as, CASE WHEN q.seqincrement > 0 THEN 'greatest' ELSE 'least' END,
                      CASE WHEN q.seqincrement > 0 THEN 'max' ELSE 'min' END, k.keep_old_as, s.seq, q.seqstart, k.tbl)
        FROM _snowflake.key_sequences(k.tbl, k.col) s JOIN pg_sequence q ON q.seqrelid = s.seq
        WHERE s.is_identity AND s.seq = pg_get_serial_sequence(k.tbl::text, k.col)::regclass)
$$;

-- A partitioned table's unique constraint must include its partition key.
CREATE FUNCTION _snowflake.old_key_unique_columns(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(col), ', ') FROM unnest(k.keep_old_as || _snowflake.partition_columns(k.tbl)) col
$$;

-- The old keys stay unique and keep their default. Without one they may be NULL, since rows can now
-- be inserted without them.
CREATE FUNCTION _snowflake.old_column_steps(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql ROWS 3 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT s.* FROM _snowflake.step_of(
        'old_keys_unique', _snowflake.column_name(k.tbl, k.keep_old_as), 'make the old keys unique',
        ARRAY[format('ALTER TABLE %s ADD UNIQUE (%s)', k.tbl, _snowflake.old_key_unique_columns(k))],
        _snowflake.owner_of(k.tbl), _snowflake.tree_bytes(k.tbl)) s;
    RETURN QUERY
    SELECT s.*
    FROM pg_attribute a, _snowflake.column_default(k.tbl, k.col) expression,
         format('ALTER TABLE %s ALTER COLUMN %I', k.tbl, k.keep_old_as) alter_column,
         _snowflake.step_of(
             'old_keys', _snowflake.column_name(k.tbl, k.keep_old_as),
             'give the old keys the default, grants and labels that they had',
             ARRAY[alter_column || ' SET DEFAULT ' || expression,
                   CASE WHEN a.attnotnull AND (expression IS NOT NULL OR a.attidentity <> '')
                        THEN alter_column || ' SET NOT NULL' END]
             || _snowflake.old_sequence_sql(k)
             || ARRAY(SELECT unnest(_snowflake.grants_sql('TABLE ' || rel::text, key.attacl, c.relowner, k.keep_old_as)
                                    || ARRAY(SELECT _snowflake.labels_sql(format('COLUMN %s.%I', rel, k.keep_old_as),
                                                                  'pg_class', rel, key.attnum)))
                      FROM _snowflake.table_tree(k.tbl) rel JOIN pg_class c ON c.oid = rel
                      JOIN pg_attribute key ON key.attrelid = rel AND key.attname = k.col),
             _snowflake.owner_of(k.tbl)) s
    WHERE a.attrelid = k.tbl AND a.attname = k.col;
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'next_old_key', _snowflake.column_name(k.tbl, k.keep_old_as), 'carry on from the last old key',
        _snowflake.next_old_key_sql(k), _snowflake.owner_of(k.tbl));
END
$$;

-- Gives a materialized view that is made again its rows: those that it had, or fresh ones.

-- The saved rows, in the types that the view has now.
CREATE FUNCTION _snowflake.saved_rows_query(view regclass, saved regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s FROM %s',
                  string_agg(format('%I::%s', a.attname, format_type(a.atttypid, a.atttypmod)), ', ' ORDER BY a.attnum),
                  saved)
    FROM pg_attribute a WHERE a.attrelid = view AND a.attnum > 0
$$;

CREATE FUNCTION _snowflake.saved_rows_name(view regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s._snowflake_saved_%s', c.relnamespace::regnamespace, c.oid) FROM pg_class c WHERE c.oid = view
$$;

-- `saved` is the name of a table to make.
CREATE FUNCTION _snowflake.save_contents_step(view regclass, saved text) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'save_contents', 'materialized view ' || view::text, 'save its rows',
        ARRAY[format('CREATE %s TABLE %s AS TABLE %s',
                     CASE WHEN starts_with(saved, 'pg_temp.') THEN 'TEMPORARY' ELSE 'UNLOGGED' END, saved, view)],
        _snowflake.owner_of(view), pg_table_size(view))
$$;

-- Without `saved`, the view is refreshed.
CREATE FUNCTION _snowflake.fill_contents_step(view regclass, saved text) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        CASE WHEN saved IS NULL THEN 'refresh' ELSE 'fill_contents' END, 'materialized view ' || view::text,
        'give it back its contents',
        CASE WHEN saved IS NULL THEN ARRAY['REFRESH MATERIALIZED VIEW ' || view::text]
             ELSE ARRAY[format('SELECT _snowflake.fill_view(%1$L, _snowflake.saved_rows_query(%1$L, %2$L))', view,
                               saved),
                        'DROP TABLE ' || saved] END || ('ANALYZE ' || view::text),
        _snowflake.owner_of(view), pg_table_size(view))
$$;

-- The steps that change a locked migration's columns in place.
--
-- ALTER TABLE ... USING looks each value up in a map. That keeps the column in its place, fires no
-- trigger and is blind to row-level security.

-- ALTER TABLE carries a default over only between numbers, or between texts. Of the others, an empty
-- array and the digits of a column that keeps its values come back in the new type; the rest gave old keys.
CREATE FUNCTION _snowflake.default_sql(c _snowflake.column_change, OUT before text[], OUT after text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT array_agg(alter_column || 'DROP DEFAULT'),
           array_agg(alter_column || 'SET DEFAULT ' || CASE
               WHEN _snowflake.is_empty_array(d.adbin) THEN '''{}'''
               WHEN NOT c.remaps THEN '(' || _snowflake.column_default(part, c.col) || ')::' || c.new_type END)
    INTO before, after
    FROM _snowflake.table_tree(c.rel) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = c.col
    JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
    format('ALTER TABLE ONLY %s ALTER COLUMN %I ', part, c.col) alter_column
    WHERE c.keep_old_as IS NOT NULL OR _snowflake.is_empty_array(d.adbin) AND a.atttypid <> c.new_type_id
       OR NOT _snowflake.is_assignable(_snowflake.element_type(a.atttypid), _snowflake.element_type(c.new_type_id));
END
$$;

-- Changes all of a table's columns with one rewrite.
CREATE FUNCTION _snowflake.rewrite_sql(rel regclass, changes _snowflake.column_change[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c _snowflake.column_change;
    defaults record;
    before text[];
    clauses text[];
    after text[];
BEGIN
    FOREACH c IN ARRAY changes LOOP
        IF c.keep_old_as IS NOT NULL THEN
            before := before
                || format('ALTER TABLE %s ADD COLUMN %I %s', rel, c.keep_old_as,
                          _snowflake.old_column_type(rel, c.col));
            clauses := clauses
                || format('ALTER COLUMN %I TYPE %s USING %I', c.keep_old_as, _snowflake.old_column_type(rel, c.col),
                          c.col);
        END IF;
        SELECT * INTO defaults FROM _snowflake.default_sql(c);
        before := before || defaults.before;
        after := after || defaults.after;
        clauses := clauses || format('ALTER COLUMN %I TYPE %s%s', c.col, c.new_type,
                                     ' USING ' || nullif(c.new_value, quote_ident(c.col)));
        clauses := clauses || ARRAY(  -- a domain's NOT NULL passes to the column
            SELECT DISTINCT format('ALTER COLUMN %I SET NOT NULL', c.col)
            FROM pg_attribute a, _snowflake.type_chain(a.atttypid) t
            WHERE (a.attrelid, a.attnum) = (c.rel, c.attnum) AND t.typnotnull AND NOT a.attnotnull);
    END LOOP;
    RETURN before || format('ALTER TABLE %s %s', rel, array_to_string(clauses, ', ')) || after;
END
$$;

-- A child goes before its parent, whose rewrite can change a column that the child's "when" reads.
CREATE FUNCTION _snowflake.rewrite_steps(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM (SELECT c.rel, array_agg(c ORDER BY c.attnum) AS of_table,
                 concat_ws(' and ',
                     'renumber ' || string_agg(name, ', ' ORDER BY c.attnum) FILTER (WHERE c.remaps),
                     'widen ' || string_agg(name, ', ' ORDER BY c.attnum) FILTER (WHERE NOT c.remaps)) AS purpose
          FROM unnest(changes) c, _snowflake.column_name(c.rel, c.col) name WHERE c.is_root GROUP BY c.rel) t,
         _snowflake.step_of('rewrite', t.rel::text, 'rewrite the table to ' || t.purpose,
                            _snowflake.rewrite_sql(t.rel, t.of_table),
                    _snowflake.owner_of(t.rel), _snowflake.tree_bytes(t.rel)) s
    ORDER BY (SELECT count(*) FROM _snowflake.table_tree(t.rel)), t.rel::text COLLATE "C"
$$;

CREATE FUNCTION _snowflake.drop_steps(dependants _snowflake.dependant[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM unnest(dependants) d, _snowflake.step_of('drop', d.object, 'drop it for now', ARRAY[d.drop_sql], d.owner) s
    ORDER BY d.position DESC
$$;

CREATE FUNCTION _snowflake.create_steps(dependants _snowflake.dependant[]) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM unnest(dependants) d, _snowflake.step_of(
        'create', d.object, 'make it again', d.create_sql || d.constrain_sql || d.attach_sql || d.settings_sql, d.owner,
        CASE WHEN d.kind IN ('index', 'key', 'exclusion', 'foreign key') THEN _snowflake.tree_bytes(d.rel) END) s
    ORDER BY d.position
$$;

-- A table's owner sees all of its rows, unless row-level security is forced.
CREATE FUNCTION _snowflake.row_security_steps(family _snowflake.member[], force boolean) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM pg_class c, _snowflake.step_of(
        'row_security', c.oid::regclass::text,
        CASE WHEN force THEN 'force row-level security again' ELSE 'let the migration see every row' END,
        ARRAY[format('ALTER TABLE ONLY %s %s ROW LEVEL SECURITY', c.oid::regclass,
                     CASE WHEN force THEN 'FORCE' ELSE 'NO FORCE' END)], c.relowner) s
    WHERE c.relforcerowsecurity AND c.oid IN (SELECT f.rel FROM unnest(family) f) AND pg_has_role(c.relowner, 'USAGE')
    ORDER BY c.oid
$$;

-- ANALYZE of a partitioned table covers its partitions.
CREATE FUNCTION _snowflake.analyze_steps(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM pg_class c, _snowflake.step_of('analyze', c.oid::regclass::text, 'gather statistics',
                                ARRAY['ANALYZE ' || c.oid::regclass::text], c.relowner,
                                lock => 'SHARE UPDATE EXCLUSIVE') s
    WHERE c.oid IN (SELECT x.rel FROM unnest(changes) x) AND NOT c.relispartition
    ORDER BY c.oid
$$;

-- The steps between locking and activation. Forced row-level security is lifted while rows are mapped
-- and foreign keys validated, which must see every row, and is back before materialized views are
-- filled, which must see no more than a REFRESH would.
CREATE FUNCTION _snowflake.change_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present timestamptz := clock_timestamp();
    activate boolean := (m.job).activate;
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.row_security_steps(m.family, false);
    RETURN QUERY SELECT s.* FROM _snowflake.mapped_keys(m) k, _snowflake.make_map_step(k, present) s;
    RETURN QUERY
    SELECT s.* FROM unnest(m.dependants) d, _snowflake.save_contents_step(d.rel, _snowflake.saved_rows_name(d.rel)) s
    WHERE d.contents = 'keep';
    RETURN QUERY SELECT * FROM _snowflake.drop_steps(m.dependants);
    RETURN QUERY SELECT * FROM _snowflake.rewrite_steps(m.changes);
    RETURN QUERY
    SELECT s.* FROM unnest((m.job).keys) k, _snowflake.step_of(
        'sequence', _snowflake.column_name(k.tbl, k.col), 'widen its sequence',
        _snowflake.widen_sequence_sql(k.tbl, k.col),
        _snowflake.owner_of(k.tbl)) s
    WHERE k.change = 'renumber' OR NOT activate;
    RETURN QUERY SELECT * FROM _snowflake.create_steps(m.dependants);
    RETURN QUERY
    SELECT s.* FROM unnest(m.dependants) d, _snowflake.step_of(
        'validate', d.object, 'check the rows', ARRAY[d.validate_sql], d.owner, _snowflake.tree_bytes(d.rel),
        as_owner => true) s
    WHERE d.validate_sql IS NOT NULL;
    RETURN QUERY
    SELECT s.*
    FROM unnest(m.dependants) d, _snowflake.step_of('comment', d.object, 'comment on it', d.late_sql, d.owner) s
    WHERE d.late_sql IS NOT NULL;
    RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.old_column_steps(k) s WHERE k.change = 'renumber';
    RETURN QUERY SELECT s.* FROM _snowflake.mapped_keys(m) k, _snowflake.drop_map_step(k) s;
    RETURN QUERY SELECT * FROM _snowflake.row_security_steps(m.family, true);
    RETURN QUERY SELECT * FROM _snowflake.analyze_steps(m.changes);
    RETURN QUERY
    SELECT s.* FROM unnest(m.dependants) d,
         _snowflake.fill_contents_step(d.rel, CASE d.contents WHEN 'keep' THEN _snowflake.saved_rows_name(d.rel) END) s
    WHERE d.contents IS NOT NULL;
END
$$;

-- Ends a migration whose columns have changed: records it, and turns the generator on.

-- A renumbered key's sequence stays, to feed the column of old keys.
CREATE FUNCTION _snowflake.activation_steps(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'activate', _snowflake.column_name(k.tbl, k.col), 'make the generator its default',
        ARRAY(SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY', rel, a.attname)
              FROM _snowflake.table_tree(k.tbl) rel
              JOIN pg_attribute a ON a.attrelid = rel AND a.attname = k.col
              JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, rel, a.attnum)
              WHERE d.classid = 'pg_class'::regclass AND d.deptype = 'i' AND a.attidentity <> '')
        || format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s(%s)', k.tbl, k.col,
                  _snowflake.public_name('snowflake_nextval'),
                  CASE WHEN k.layout::text <> 'default'::_snowflake.layout::text
                       THEN format('%L::%s', k.layout, _snowflake.public_name('snowflake_layout')) END),
        _snowflake.owner_of(k.tbl));
    RETURN QUERY
    SELECT step.* FROM _snowflake.key_sequences(k.tbl, k.col) s, _snowflake.step_of(
        'old_sequence', 'sequence ' || s.seq::text,
        CASE WHEN s.is_shared THEN 'leave it to any columns that still share it'
             ELSE 'drop it, so that it gives no more small IDs' END,
        ARRAY[CASE WHEN NOT s.is_shared THEN 'DROP SEQUENCE ' || s.seq::text
                   WHEN s.is_owned_by_key THEN format('ALTER SEQUENCE %s OWNED BY NONE', s.seq) END],
        _snowflake.owner_of(k.tbl)) step
    WHERE NOT s.is_identity AND k.change <> 'renumber';
END
$$;

-- How a column gets its values, for undo to bring back.
CREATE FUNCTION _snowflake.default_record(tbl regclass, col name) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_build_object(
        'expression', _snowflake.column_default(tbl, col),
        'identity', (SELECT nullif(a.attidentity, '') FROM pg_attribute a WHERE a.attrelid = tbl AND a.attname = col),
        'sequences', (
            SELECT coalesce(jsonb_agg(jsonb_build_object(
                'schema', n.nspname, 'name', c.relname, 'is_identity', s.is_identity, 'is_owned', s.is_owned_by_key,
                'type', q.seqtypid::regtype::text, 'increment', q.seqincrement, 'min', q.seqmin, 'max', q.seqmax,
                'start', q.seqstart, 'cache', q.seqcache, 'cycle', q.seqcycle,
                'comment', obj_description(c.oid, 'pg_class'),
                'last_value', CASE WHEN has_sequence_privilege(c.oid, 'SELECT, USAGE')
                                   THEN pg_sequence_last_value(c.oid) END,
                'grants', (SELECT jsonb_agg(jsonb_build_object(
                                      'role', (SELECT r.rolname FROM pg_roles r WHERE r.oid = g.grantee),
                                      'privilege', g.privilege_type, 'is_grantable', g.is_grantable))
                           FROM aclexplode(c.relacl) g WHERE g.grantee <> c.relowner))), '[]')
            FROM _snowflake.key_sequences(tbl, col) s JOIN pg_sequence q ON q.seqrelid = s.seq
            JOIN pg_class c ON c.oid = s.seq JOIN pg_namespace n ON n.oid = c.relnamespace));
END
$$;

CREATE FUNCTION _snowflake.epoch_caution(col name, first_id text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('Old keys from a sequence decode to the layout''s epoch, so "since last week" omits their rows '
                  'and "delete what is older than 90 days" deletes them all. Guard such conditions with %I >= %s.',
                  col, first_id)
$$;

CREATE FUNCTION _snowflake.announce_activation(keys _snowflake.key[], records jsonb[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := keys[1];
BEGIN
    IF cardinality(keys) = 1 THEN
        RAISE NOTICE '% now generates IDs, from %', _snowflake.column_name(k.tbl, k.col), records[1]->>'first_id'
            USING DETAIL = CASE WHEN k.change = 'renumber' OR k.was_renumbered
                                THEN coalesce('The old keys are in column ' || quote_ident(k.keep_old_as) || '.',
                                              'The column with its old keys has been dropped.')
                                ELSE _snowflake.epoch_caution(k.col, records[1]->>'first_id') END;
    ELSE
        RAISE NOTICE '% keys now generate IDs', cardinality(keys)
            USING DETAIL = 'snowflake_migrations lists them, each with its first generated ID.';
    END IF;
END
$$;

-- The caller holds the locks, and the keys have their records. Each record gets an ID above every
-- present key, and below every later one that this server generates.
CREATE FUNCTION _snowflake.activate(job _snowflake.job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    k _snowflake.key;
    first_id bigint;
    findings _snowflake.finding[];
    records jsonb[] := '{}'::jsonb[];
    steps _snowflake.step[];
    step _snowflake.step;
    shared regclass[];
BEGIN
    job.activate := true;
    job.keys := ARRAY(SELECT x FROM unnest(job.keys) x WHERE NOT x.generates);
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.activation_blockers(job) f));
    FOREACH k IN ARRAY job.keys LOOP
        first_id := _snowflake.nextval(k.layout);
        findings := ARRAY(SELECT f FROM _snowflake.kept_key_findings(k, first_id, true) f);
        PERFORM _snowflake.refuse(job, findings) WHERE cardinality(findings) > 0;
        records := records || (_snowflake.record_of(k.tbl, k.col) || jsonb_build_object(
            'phase', 'done', 'first_id', first_id, 'old_default', _snowflake.default_record(k.tbl, k.col)));
        FOR step IN SELECT * FROM _snowflake.activation_steps(k) LOOP
            steps := steps || step;
        END LOOP;
    END LOOP;
    -- A sequence that only these keys shared is left with no user.
    shared := ARRAY(SELECT DISTINCT s.seq FROM unnest(job.keys) x, _snowflake.key_sequences(x.tbl, x.col) s
                    WHERE s.is_shared AND cardinality(job.keys) > 1);
    PERFORM _snowflake.run(job, steps);
    PERFORM _snowflake.run(job, ARRAY(
        SELECT s FROM unnest(shared) seq, _snowflake.step_of('old_sequence', 'sequence ' || seq::text, 'drop it',
                                                             ARRAY['DROP SEQUENCE ' || seq::text], NULL) s
        WHERE _snowflake.owns(seq) AND NOT _snowflake.is_sequence_in_use(seq)));
    IF cardinality(records) > 0 THEN
        PERFORM _snowflake.put_records(records);
        PERFORM _snowflake.announce_activation(job.keys, records);
    END IF;
END
$$;

-- Every method calls this in the transaction that changed the columns. `m` is from before the change.
CREATE FUNCTION _snowflake.conclude(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waiting _snowflake.key[] := ARRAY(SELECT k FROM unnest((m.job).keys) k WHERE NOT k.generates);
BEGIN
    PERFORM _snowflake.record_changes(m);
    PERFORM _snowflake.translate_conditions(m);
    PERFORM _snowflake.recompile_functions(m);
    IF (m.job).activate THEN
        PERFORM _snowflake.activate(m.job);
    ELSIF cardinality(waiting) = 1 THEN
        RAISE NOTICE '% is widened', _snowflake.column_name((waiting[1]).tbl, (waiting[1]).col)
            USING HINT = format('When applications are ready for 64-bit IDs: %s;',
                                _snowflake.activation_command((waiting[1]).tbl, (waiting[1]).col));
    ELSIF cardinality(waiting) > 1 THEN
        RAISE NOTICE '% keys are widened', cardinality(waiting)
            USING HINT = 'When applications are ready for 64-bit IDs, call this again without activate => false.';
    END IF;
END
$$;

-- The claim: the right to drive the migration of a table, which one session has at a time. It blocks nothing else.

CREATE FUNCTION _snowflake.try_claim(rel regclass, past_commit boolean) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_try_claim' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.release_claim(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_release_claim' LANGUAGE c STRICT;

-- 21326 is kClaimSubId in src/pg/migrate/locks.cpp.
CREATE FUNCTION _snowflake.claimant(tbl regclass) RETURNS int
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(l.pid) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
    WHERE (l.locktype, l.objid, l.objsubid, d.datname) = ('object', tbl::oid, 21326, current_database())
$$;

-- A claim that is taken past_commit lasts until release_claims(), an error or the end of the session. It waits a
-- moment, for the backend of a client that has just been stopped.
CREATE FUNCTION _snowflake.claim(tables regclass[], past_commit boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass;
    deadline timestamptz := clock_timestamp() + interval '600 ms';
BEGIN
    FOR tbl IN SELECT DISTINCT unnest(tables) ORDER BY 1 LOOP
        PERFORM _snowflake.check_table(tbl, NULL);
        PERFORM _snowflake.require_read_committed();
        WHILE NOT _snowflake.try_claim(tbl, past_commit) LOOP
            IF clock_timestamp() > deadline THEN
                RAISE object_not_in_prerequisite_state USING
                    MESSAGE = format('another session is already running the migration of %s', tbl),
                    DETAIL = format('It is process %s.', _snowflake.claimant(tbl)),
                    HINT = 'Watch it in snowflake_migrations, or stop it and run this again.';
            END IF;
            PERFORM pg_sleep(0.03);
        END LOOP;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.release_claims(tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.release_claim(tbl) FROM (SELECT DISTINCT unnest(tables)) claimed(tbl);
END
$$;
-- How fast an online migration works through rows, and what it says meanwhile. A method's loop is:
--
--     COMMIT;
--     pace := rest(pace);
--     CONTINUE WHEN pace.is_paused;
--     ... one batch ...
--     pace := report_progress(pace, done_before_it, done, total);

CREATE TYPE _snowflake.pace AS (
    activity    text,         -- what the notices call the work
    batch_rows  int,
    pause       interval,
    max_lag     interval,
    is_paused   boolean,      -- for a replica
    mark_lsn    pg_lsn,       -- replicas short of this have been behind since marked_at
    marked_at   timestamptz,
    began_at    timestamptz,  -- of the first batch
    first_rows  bigint,       -- the rows that were done by then
    reported_at timestamptz
);

CREATE FUNCTION _snowflake.pace_of(activity text, batch_size int, pause interval, max_lag interval)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pace _snowflake.pace;
BEGIN
    IF batch_size < 1 OR pause < interval '0' OR max_lag < interval '0' THEN
        PERFORM _snowflake.bad_option(
            '"batch_size" must be positive, and "pause" and "max_lag" must not be negative',
            'The defaults are 10000, ''0'' and ''10s''.');
    END IF;
    pace.activity := activity;
    pace.batch_rows := coalesce(batch_size, 10000);
    pace.pause := coalesce(pause, '0');
    pace.max_lag := coalesce(max_lag, '10s');
    pace.is_paused := false;
    pace.reported_at := '-infinity';
    RETURN pace;
END
$$;

-- From a sample of about a thousand pages, and so exact for a small table. Children are not counted.
CREATE FUNCTION _snowflake.estimate_rows(rel regclass) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    percent numeric := least(
        100, 100.0 * 1000 * current_setting('block_size')::int / greatest(pg_relation_size(rel), 1));
BEGIN
    RETURN (SELECT (sampled * 100 / percent)::bigint
            FROM _snowflake.run_on_all_rows(
                     format('SELECT count(*) FROM ONLY %s TABLESAMPLE SYSTEM (%s)', rel, percent))
                AS sample(sampled bigint));
END
$$;

-- The slowest connected replica. Slots are for roles that may not read pg_stat_replication.
CREATE FUNCTION _snowflake.slowest_replica(OUT lsn pg_lsn, OUT lag interval)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT coalesce(r.replay_lsn, s.confirmed_flush_lsn, s.restart_lsn), r.replay_lag INTO lsn, lag
    FROM pg_stat_replication r LEFT JOIN pg_replication_slots s ON s.active_pid = r.pid
    WHERE r.state IS DISTINCT FROM 'backup' AND s.temporary IS NOT TRUE
      AND coalesce(s.database, current_database()) = current_database()
    ORDER BY 1 LIMIT 1;
END
$$;

-- Runs before each batch, in a transaction that has locked no row. replay_lag stands still while a replica does, so
-- its position is timed here as well.
CREATE FUNCTION _snowflake.rest(pace _snowflake.pace) RETURNS _snowflake.pace
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_paused boolean := pace.is_paused;
    slowest record;
    lag interval := interval '0';
BEGIN
    PERFORM pg_sleep_for(CASE WHEN was_paused THEN interval '100 ms'
                              WHEN pace.began_at IS NOT NULL THEN pace.pause END);
    SELECT * INTO slowest FROM _snowflake.slowest_replica();
    IF slowest.lsn < pace.mark_lsn THEN
        lag := greatest(clock_timestamp() - pace.marked_at, slowest.lag);
    ELSE
        pace.mark_lsn := pg_current_wal_flush_lsn();
        pace.marked_at := clock_timestamp();
    END IF;
    pace.is_paused := pace.max_lag > interval '0' AND lag > pace.max_lag;
    IF NOT pace.is_paused THEN
        pace.began_at := coalesce(pace.began_at, clock_timestamp());
    ELSIF NOT was_paused OR clock_timestamp() > pace.reported_at + interval '10 s' THEN
        RAISE NOTICE '% is paused: a replica is % s behind', pace.activity, round(extract(epoch FROM lag), 1);
        pace.reported_at := clock_timestamp();
    END IF;
    RETURN pace;
END
$$;

-- snowflake-migrate draws its progress bar from this line.
CREATE FUNCTION _snowflake.announce_progress(pace _snowflake.pace, done bigint, total bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rate numeric := (done - pace.first_rows) / greatest(extract(epoch FROM clock_timestamp() - pace.began_at), 0.001);
BEGIN
    RAISE NOTICE '%: % (% of % rows), % rows/s, % left', pace.activity,
        concat(CASE WHEN done >= total THEN 100 ELSE 100 * done / total END, '%'), done, total,
        round(greatest(rate, 0)),
        CASE WHEN done >= total THEN '00:00:00' WHEN rate <= 0 THEN '--:--:--'
             ELSE to_char(make_interval(secs => ceil((total - done) / rate)::float8), 'HH24:MI:SS') END;
END
$$;

-- Runs after each batch, and announces at most twice a second.
CREATE FUNCTION _snowflake.report_progress(pace _snowflake.pace, done_before bigint, done bigint, total bigint)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    pace.first_rows := coalesce(pace.first_rows, done_before);
    IF clock_timestamp() > pace.reported_at + interval '500 ms' THEN
        PERFORM _snowflake.announce_progress(pace, done, total);
        pace.reported_at := clock_timestamp();
    END IF;
    RETURN pace;
END
$$;
-- Waits out the transactions that cannot see what this session has just committed. The caller commits between
-- calls, so that it holds no snapshot of its own for long:
--
--     awaited := older_transactions(rels);
--     WHILE awaited IS NOT NULL LOOP
--         awaited := await_transactions(awaited);
--         COMMIT;
--     END LOOP;

-- The virtual IDs of those that have a snapshot in this database, or have written to one of rels. NULL for none.
CREATE FUNCTION _snowflake.older_transactions(rels regclass[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT array_agg(DISTINCT l.virtualtransaction)
    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE l.pid IS DISTINCT FROM pg_backend_pid()
      AND (a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL
           OR l.mode = 'RowExclusiveLock' AND l.relation = ANY (rels::oid[])
              AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()))
$$;

-- Waits for up to five seconds, and returns those that are still open; NULL for none.
CREATE FUNCTION _snowflake.await_transactions(transactions text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders text;
BEGIN
    FOR poll IN 1..250 LOOP
        SELECT array_agg(DISTINCT l.virtualtransaction),
               string_agg(DISTINCT coalesce('process ' || l.pid, 'a prepared transaction'), ', ')
        INTO transactions, holders FROM pg_locks l
        WHERE l.virtualtransaction = ANY (transactions) AND l.mode <> 'SIReadLock';
        IF transactions IS NULL THEN
            RETURN NULL;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RAISE NOTICE 'waiting for older transactions to end: %', holders;
    RETURN transactions;
END
$$;
-- Tells whether tables' definitions have changed since an online migration started. A fingerprint is the same after
-- a dump and restore, and after the extension's schema is renamed. It holds only hashes, never SQL.
--
--     at start:   recorded := schema_fingerprint(schema_items(rels, dependants))
--     later:      schema_changes(schema_items(rels, dependants), recorded)
--
-- A method leaves the items of its own objects out of both.

CREATE TYPE _snowflake.schema_item AS (
    rel    text,
    object text,    -- as a message names it
    kind   text,
    name   name,    -- NULL for a dependant
    hash   text
);

-- pg_get_expr(), without the differences that a restore makes.
CREATE FUNCTION _snowflake.canonical_expression(expression pg_node_tree, rel oid) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_canonical_expression' LANGUAGE c STABLE STRICT;

-- What pg_get_indexdef() says, with canonical expressions, and the tablespace.
CREATE FUNCTION _snowflake.index_fingerprint(index oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT concat_ws(
            ',', i.indisunique, i.indnkeyatts, i.indoption, am.amname, c.reloptions, space.spcname,
            nullif(to_jsonb(i)->>'indnullsnotdistinct', 'false'),  -- PostgreSQL 14 has no such column
            _snowflake.canonical_expression(i.indexprs, i.indrelid),
            'WHERE ' || _snowflake.canonical_expression(i.indpred, i.indrelid),
            ARRAY(SELECT concat_ws(' ', (SELECT a.attname FROM pg_attribute a
                                         WHERE (a.attrelid, a.attnum) = (i.indrelid, k.attnum)),
                                   (SELECT o.opcname FROM pg_opclass o WHERE o.oid = k.class), k.coll::regcollation,
                                   (SELECT a.attoptions FROM pg_attribute a
                                    WHERE (a.attrelid, a.attnum) = (index, k.place::int2)))
                  FROM unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[])
                      WITH ORDINALITY k(attnum, class, coll, place) ORDER BY k.place))
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
        LEFT JOIN pg_tablespace space ON space.oid = c.reltablespace WHERE i.indexrelid = index);
END
$$;

CREATE FUNCTION _snowflake.table_definitions(rels oid[])
RETURNS TABLE (rel oid, kind text, name name, identity text, definition text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT a.attrelid, 'column', a.attname, quote_ident(a.attname),
           concat_ws(',', format_type(a.atttypid, a.atttypmod), a.attcollation::regcollation, a.attnotnull,
                     a.attidentity, a.attgenerated, _snowflake.canonical_expression(d.adbin, d.adrelid))
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = ANY (rels) AND a.attnum > 0 AND NOT a.attisdropped
    UNION ALL
    SELECT i.indrelid, 'index', c.relname, c.oid::regclass::text, _snowflake.index_fingerprint(c.oid)
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid = ANY (rels) AND i.indisvalid
    UNION ALL
    SELECT k.conrelid, 'constraint', k.conname, quote_ident(k.conname),
           concat_ws(',', k.convalidated, k.contype = 'c' AND k.connoinherit, k.condeferrable, k.condeferred,
                     nullif(to_jsonb(k)->>'conenforced', 'true'),  -- from PostgreSQL 18
                     CASE k.contype WHEN 'c' THEN _snowflake.canonical_expression(k.conbin, k.conrelid)
                                    WHEN 'x' THEN k.conexclop::regoperator[]::text  -- its index has the rest
                                    ELSE pg_get_constraintdef(k.oid) END)
    FROM pg_constraint k
    WHERE (k.conrelid = ANY (rels) OR k.confrelid = ANY (rels)) AND k.conparentid = 0 AND k.coninhcount = 0
      AND k.contype <> 'n'
    UNION ALL
    SELECT t.tgrelid, 'trigger', t.tgname, quote_ident(t.tgname), NULL
    FROM pg_trigger t WHERE t.tgrelid = ANY (rels) AND NOT t.tgisinternal AND t.tgparentid = 0
    UNION ALL
    SELECT i.inhrelid, 'parent', c.relname, c.oid::regclass::text, NULL
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhparent WHERE i.inhrelid = ANY (rels);
END
$$;

-- Views, policies and the like count by name only, since a swap reads their definitions afresh.
CREATE FUNCTION _snowflake.schema_items(rels regclass[], dependants _snowflake.dependant[])
RETURNS _snowflake.schema_item[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    our_qualifier text := _snowflake.extension_schema()::text || '.';
BEGIN
    RETURN ARRAY(
        SELECT ROW(item.rel, item.object, item.kind, item.name, left(encode(sha256(convert_to(
                       replace(concat(item.object, ':', item.definition), our_qualifier, ''), 'UTF8')), 'hex'), 16)
               )::_snowflake.schema_item
        FROM (SELECT t.rel::regclass::text, t.kind || ' ' || t.identity, t.kind, t.name, t.definition
              FROM _snowflake.table_definitions(rels::oid[]) t
              UNION ALL
              SELECT 'dependants', d.kind || ' ' || (pg_identify_object(d.classid, d.objid, 0)).identity, d.kind,
                     NULL, NULL
              FROM unnest(dependants) d WHERE d.kind NOT IN ('index', 'key', 'foreign key', 'check')
        ) item(rel, object, kind, name, definition));
END
$$;

-- {table: [hash, ...]}
CREATE FUNCTION _snowflake.schema_fingerprint(items _snowflake.schema_item[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(rel, hashes), '{}')
    FROM (SELECT rel, jsonb_agg(hash) AS hashes FROM unnest(items) GROUP BY rel) tables
$$;

CREATE FUNCTION _snowflake.schema_changes(items _snowflake.schema_item[], fingerprint jsonb)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT rel, format('the schema has changed since start (%s); undo that, or abort and start again',
                       coalesce('new or different: ' || string_agg(present.object, ', ' ORDER BY present.object),
                                'something has been dropped or renamed'))
    FROM unnest(items) present
    FULL JOIN (SELECT t.key AS rel, jsonb_array_elements_text(t.value) AS hash FROM jsonb_each(fingerprint) t) recorded
        USING (rel, hash)
    WHERE present.hash IS NULL OR recorded.hash IS NULL
    GROUP BY rel ORDER BY rel;
END
$$;
-- What stops a key from being migrated, or from generating, as far as the catalog shows.

-- Whether a column looks like the source of its values, and not just a part of a composite key.
CREATE FUNCTION _snowflake.is_own_key(rel regclass, col name) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.atthasdef OR a.attidentity <> '' OR EXISTS (
               SELECT FROM pg_index i
               WHERE i.indrelid = rel AND i.indisunique AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum)
           OR col IS NOT DISTINCT FROM _snowflake.default_key(rel)
    FROM pg_attribute a WHERE a.attrelid = rel AND a.attname = col
$$;

CREATE FUNCTION _snowflake.key_blockers(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    starts _snowflake.table_column[] := ARRAY(SELECT ROW(k.tbl, k.col)::_snowflake.table_column
                                              FROM unnest(job.keys) k);
BEGIN
    RETURN QUERY
    SELECT 'blocker', fault.code, coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text), fault.detail, NULL,
           ARRAY[k.number]
    FROM unnest(job.keys) WITH ORDINALITY k
    LEFT JOIN pg_attribute a ON a.attrelid = k.tbl AND a.attname = k.col
    LEFT JOIN (SELECT up.start, string_agg(_snowflake.column_name(up.rel, up.col), ', ') AS names
               FROM (SELECT * FROM _snowflake.reach(starts, '{target}')
                     EXCEPT SELECT * FROM _snowflake.reach(starts, '{referrer,child,parent}')) up
               WHERE _snowflake.is_own_key(up.rel, up.col) GROUP BY up.start) targets ON targets.start = k.ordinality,
    LATERAL (VALUES
        ('no_key', CASE WHEN k.col IS NULL
             THEN 'it has no primary key of one column; name the column to migrate with key => ''...''' END),
        ('key_type', CASE WHEN k.col IS NOT NULL AND k.kind IS NULL
             THEN format('its type, %s, holds neither integers, UUIDs nor text', format_type(a.atttypid, a.atttypmod))
             END),
        ('inherited_key',
         (SELECT format('it is inherited; migrate its parent table, %s, with key => %L', i.inhparent::regclass, k.col)
          FROM pg_inherits i WHERE i.inhrelid = k.tbl AND a.attinhcount > 0 ORDER BY i.inhseqno LIMIT 1)),
        ('key_is_reference', 'it refers to ' || targets.names
             || ', so its values are not its own to generate; migrate that key, and this column changes with it'),
        ('other_layout', CASE WHEN k.generates AND _snowflake.layout_of(k.tbl, k.col)::text <> k.layout::text
             THEN format('it already generates IDs in layout %L, and another would misread them',
                         _snowflake.layout_of(k.tbl, k.col)) END)) fault(code, detail)
    WHERE fault.detail IS NOT NULL;
    RETURN QUERY
    SELECT 'blocker', 'no_time_zone', _snowflake.column_name(k.tbl, k.time_from),
           'it has no time zone; say which one it is in, as with time_zone => ''UTC''', NULL, ARRAY[k.number]
    FROM unnest(job.keys) k
    WHERE k.change = 'renumber' AND k.time_zone IS NULL
      AND _snowflake.base_type(k.tbl, k.time_from) <> 'timestamptz'::regtype;
END
$$;

-- A plan may be made where nothing can be generated: on a standby, or in a read-only transaction.
CREATE FUNCTION _snowflake.activation_blockers(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT 'blocker', 'generator', 'generator', s.reason, NULL, NULL::int[] FROM _snowflake.status() s
    WHERE cardinality(job.keys) > 0 AND NOT s.ready
      AND (s.worker_id IS NULL OR NOT current_setting('transaction_read_only')::boolean);
    RETURN QUERY
    SELECT 'blocker', 'layout', 'layout', fault, NULL, l.numbers
    FROM (SELECT k.layout::text, array_agg(k.number) FROM unnest(job.keys) k GROUP BY 1) l(layout, numbers),
         _snowflake.layout_info(l.layout::_snowflake.layout) i, _snowflake.status() s, unnest(ARRAY[
        CASE WHEN clock_timestamp() NOT BETWEEN i.epoch AND i.last_instant
             THEN format('it covers only %s to %s', i.epoch, i.last_instant) END,
        CASE WHEN i.worker_bits > 0 AND s.worker_id >= 1::bigint << (i.datacenter_bits + i.worker_bits)
             THEN format('it has no room for this server''s worker number, %s', s.worker_id) END]) fault
    WHERE fault IS NOT NULL;
    RETURN QUERY
    SELECT 'blocker', 'sequence_in_use', 'sequence ' || s.seq::text, fault, NULL, ARRAY[k.number]
    FROM unnest(job.keys) k, _snowflake.key_sequences(k.tbl, k.col) s, unnest(ARRAY[
        CASE WHEN NOT _snowflake.owns(s.seq)
             THEN 'it must be dropped, and belongs to another role; migrate as a member of that role' END,
        'it must be dropped, and ' || s.other_user || ' uses it; change that first']) fault
    WHERE fault IS NOT NULL AND (s.is_identity OR NOT s.is_shared AND k.change <> 'renumber');
END
$$;

-- A table is in one migration at a time. An online method's own keys are no conflict.
CREATE FUNCTION _snowflake.conflict_blockers(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    others _snowflake.job := _snowflake.recorded_job(ARRAY(
        SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.state s
        WHERE s.phase NOT IN ('widened', 'done')
          AND (s.method <> _snowflake.recorded_method(job.method)
               OR (s.tbl, s.key) NOT IN (SELECT k.tbl, k.col FROM unnest(job.keys) k))));
BEGIN
    IF others.keys IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'blocker', 'under_way', _snowflake.column_name(s.tbl, s.key),
           format('its online migration is in phase %s; finish or abort that first', s.phase),
           _snowflake.spelt_command(s.next_command, s.tbl),
           array_agg(DISTINCT ours.key_number)
    FROM _snowflake.family_columns(others.keys) theirs
    JOIN unnest(family) ours ON ours.rel = theirs.rel
    JOIN unnest(others.keys) k ON k.number = theirs.key_number
    JOIN _snowflake.state s ON s.tbl = k.tbl AND s.key = k.col
    GROUP BY s.tbl, s.key, s.phase, s.next_command;
END
$$;

-- What stops the columns of a family from changing. None of it needs a lock on the user's relations.

-- Why ALTER TABLE cannot change a member, or would lose something by it.
CREATE FUNCTION _snowflake.member_faults(f _snowflake.member, kind text, change text)
RETURNS TABLE (code text, detail text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT fault.* FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, _snowflake.type_class(f.base_type) class,
    LATERAL (VALUES
        ('reference_type', CASE WHEN f.is_root AND NOT f.is_key AND (
             class IS NULL OR f.is_array AND class = 'numeric'
             OR NOT _snowflake.can_hold(class, kind) AND NOT (f.is_late AND class <> 'uuid'))
             THEN format('its type, %s, is not of the key''s kind (%s); convert it first',
                         format_type(a.atttypid, a.atttypmod), kind) END),
        ('foreign_table', CASE WHEN c.relkind = 'f'
             THEN 'it is in a foreign table, whose rows are out of reach; detach it first' END),
        ('typed_table', CASE WHEN c.reloftype <> 0 THEN 'its table is typed; run ALTER TABLE ... NOT OF first' END),
        ('generated_column', CASE WHEN a.attgenerated <> ''
             THEN 'it is a generated column; drop its expression first' END),
        ('several_parents', CASE WHEN a.attinhcount > 1 AND 1 < (
             SELECT count(*) FROM _snowflake.reach(ARRAY[ROW(f.rel, f.col)::_snowflake.table_column], '{parent}') up
             JOIN pg_attribute root ON (root.attrelid, root.attname, root.attinhcount) = (up.rel, up.col, 0))
             THEN 'it is inherited from several tables, so PostgreSQL cannot change its type' END),
        ('partition_key', CASE WHEN c.relkind = 'p' AND EXISTS (
             SELECT FROM pg_depend d
             WHERE (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, f.rel, f.attnum)
               AND (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, f.rel, 'i'))
             THEN 'it is a partition key, whose type PostgreSQL cannot change. Create a table like this one with the '
                  'column as bigint but not partitioned by it, or partitioned by it if the values are kept; copy the '
                  'rows, move the foreign keys, swap the names, then migrate' END),
        ('domain_rules', CASE WHEN f.is_root AND a.atttypid >= 16384 AND EXISTS (
             SELECT FROM pg_type outermost, unnest(ARRAY[outermost.oid, nullif(outermost.typelem, 0)]) type_id,
                         _snowflake.type_chain(type_id) t
             WHERE outermost.oid = a.atttypid AND t.typtype = 'd'
               AND (t.typdefaultbin IS NOT NULL AND NOT (f.is_key AND change = 'renumber' AND class <> 'integer')
                    OR EXISTS (SELECT FROM pg_constraint k WHERE k.contypid = t.oid AND k.contype = 'c')))
             THEN format('its domain, %s, has a check or default that bigint would lose; change the column to the '
                         'domain''s base type first, with the same rules on the table', a.atttypid::regtype) END)
    ) fault(code, detail)
    WHERE c.oid = f.rel AND a.attnum = f.attnum AND fault.detail IS NOT NULL;
END
$$;

-- Stored columns whose type contains a changing table's row type.
CREATE FUNCTION _snowflake.row_type_blockers(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE holder(source, key_number, type, rel, attnum) AS (
        SELECT x.rel, unnest(x.key_numbers), c.reltype, 0::oid, 0
        FROM unnest(changes) x JOIN pg_class c ON c.oid = x.rel
        UNION
        SELECT holder.source, holder.key_number,
               CASE WHEN c.relkind IN ('v', 'c', 'f') THEN c.reltype WHEN c.oid IS NULL THEN d.objid END,
               c.oid, d.objsubid
        FROM holder
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, holder.type)
        LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
        WHERE d.classid IN ('pg_type'::regclass, 'pg_class'::regclass)
    )
    SELECT 'blocker', 'stored_row_type', pg_describe_object('pg_class'::regclass, rel, attnum),
           format('it stores rows of %s, which PostgreSQL cannot convert; change it to another type first', source),
           NULL, array_agg(key_number)
    FROM holder WHERE type IS NULL GROUP BY source, rel, attnum
$$;

-- A remapping must know, for each row, which key it holds.
CREATE FUNCTION _snowflake.ambiguous_column_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shared_column', _snowflake.column_name(f.rel, f.col),
           format('it holds %s, and nothing says which row holds which; if it is polymorphic, name it once for each '
                  'parent, with the same "when" column and different values',
                  string_agg(DISTINCT _snowflake.column_name(k.tbl, k.col), ' and ')), NULL,
              array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number WHERE f.is_root
    GROUP BY f.rel, f.col
    HAVING count(DISTINCT k.number) > 1
       AND (count(DISTINCT f.stays_text) > 1
            OR bool_or(f.remaps) AND (count(DISTINCT f.when_value) < count(*) OR count(DISTINCT f.when_col) > 1))
$$;

-- A condition is translated with the column that it reads, which takes one new value for each old one.
CREATE FUNCTION _snowflake.split_condition_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'blocker', 'condition_splits', _snowflake.column_name(f.rel, f.col),
           format('the "when" of %s reads it, and could not follow it, since it is an array or changes in only some '
                  'rows; give that entry a condition on another column, after undoing any migration that recorded it',
                  _snowflake.column_name(r.rel, r.col)), NULL, array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f
    JOIN (SELECT c.rel, c.col, c.when_col FROM _snowflake.recorded_conditions() c
          UNION
          SELECT o.rel, o.col, o.when_col FROM unnest(m.family) o WHERE o.when_value IS NOT NULL AND o.is_root) r
        ON (r.rel, r.when_col) = (f.rel, f.col)
    WHERE f.remaps AND (f.is_array OR f.when_value IS NOT NULL) GROUP BY f.rel, f.col, r.rel, r.col
$$;

-- Columns that would be remapped in every row, though only some may hold the key. A column changes in
-- all of its table's partitions and children, also when only one of them is named or has the foreign
-- key. Those by range or hash are taken to be alike. Undo leaves aside the columns that were named, and
-- so checked when they were remapped.
--
-- A sibling's values must all have a parent, which settles it unless they are small numbers. Children do not
-- inherit foreign keys, so that is commonly why one lacks it, and only a warning.
CREATE FUNCTION _snowflake.partial_reference_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH whole AS MATERIALIZED (
        SELECT f.rel, f.col, k.number, k.tbl, k.ordinality::int AS place, named.*,
               k.change = 'renumber' AND k.kind IN ('integer', 'digits') AS may_coincide,
               CASE k.change WHEN 'restore' THEN ' in "also" of snowflake_migrate()' END AS in_call
        FROM unnest(m.family) f JOIN unnest((m.job).keys) WITH ORDINALITY k ON k.number = f.key_number, LATERAL (
            SELECT bool_or(r.rel = f.rel), min(r.rel::text) FROM unnest(k.also) r
            WHERE r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel))) named(is_named, part)
        WHERE f.is_root AND NOT f.is_key AND f.when_col IS NULL
          AND (k.change = 'renumber' OR f.is_late OR k.change = 'restore' AND named.is_named IS NOT TRUE)
          AND (named.is_named OR (SELECT c.relhassubclass FROM pg_class c WHERE c.oid = f.rel))
    ), unproven AS MATERIALIZED (
        SELECT w.*, _snowflake.type_column(w.rel, w.col) AS type_col FROM whole w
        WHERE EXISTS (
            SELECT FROM _snowflake.table_tree(w.rel) t
            WHERE (SELECT c.relkind <> 'p' FROM pg_class c WHERE c.oid = t) AND (w.place, t, w.col) NOT IN (
                SELECT * FROM _snowflake.reach(
                    ARRAY(SELECT ROW(k.tbl, k.col)::_snowflake.table_column FROM unnest((m.job).keys) k),
                    '{referrer,child}')))
    )
    SELECT 'blocker', 'polymorphic_reference', _snowflake.column_name(rel, col),
           format('it looks polymorphic, so rows of other types would change too. Name it%4$s as %1$s -> %2$s when '
                  '%3$I = ''<that type>''; or, if every row refers to %2$s, with when %3$I = *',
                  _snowflake.column_name(rel, col), tbl, type_col, in_call),
           format('SELECT %1$I, count(*) FROM %2$s GROUP BY 1', type_col, rel), ARRAY[number]
    FROM unproven WHERE type_col IS NOT NULL
    UNION ALL
    SELECT CASE WHEN part IS NULL AND p.partrelid IS NULL THEN 'warning' ELSE 'blocker' END, 'inherited_reference',
           _snowflake.column_name(rel, col),
           format('only %s, but the column changes in all of %s. Name %s%s, with "when" if only some '
                  'rows refer to %s; or detach the child first',
                  coalesce(part || ' is named', 'some of its tables have the foreign key'), rel,
                  _snowflake.column_name(rel, col), coalesce(in_call, ' in "also"'), tbl),
           NULL, ARRAY[number]
    FROM unproven LEFT JOIN pg_partitioned_table p ON p.partrelid = rel
    WHERE type_col IS NULL AND coalesce(NOT is_named, may_coincide) AND coalesce(p.partstrat, 'l') = 'l'
$$;

CREATE FUNCTION _snowflake.remapping_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'old_column_exists', _snowflake.column_name(c.rel, a.attname),
           'the column for the old keys already exists; choose another name with keep_old_as', NULL, c.key_numbers
    FROM unnest(m.changes) c JOIN pg_attribute a ON a.attrelid = c.rel AND a.attname = c.keep_old_as
    WHERE a.attinhcount = 0
    UNION ALL
    SELECT DISTINCT 'blocker', 'old_column_in_use', _snowflake.column_name(f.rel, f.col),
           'it has the old keys, which would be overwritten, since it is in "also" or a column there has a foreign '
           'key to it; drop that foreign key, or leave the entry out', NULL, ARRAY[k.number]
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
    WHERE k.was_renumbered AND (f.rel, f.col) = (k.tbl, k.keep_old_as)
    UNION ALL
    SELECT 'blocker', 'reference_default', _snowflake.column_name(f.rel, f.col),
           format('its default, %s, gives old keys; drop it first', coalesce(expression, 'an identity')),
           format('ALTER TABLE %s ALTER COLUMN %I DROP %s', f.rel, f.col,
                  CASE WHEN a.attidentity = '' THEN 'DEFAULT' ELSE 'IDENTITY' END), array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
    _snowflake.column_default(f.rel, f.col) expression
    WHERE f.remaps AND NOT f.is_key AND NOT f.stays_text
      AND (f.when_value IS NULL OR NOT _snowflake.is_assignable(f.base_type, _snowflake.element_type(f.new_type_id)))
      AND (expression IS NOT NULL AND _snowflake.is_empty_array(d.adbin) IS NOT TRUE OR a.attidentity <> '')
    GROUP BY f.rel, f.col, expression, a.attidentity
    UNION ALL
    SELECT 'blocker', 'schema_privilege', 'schema ' || c.relnamespace::regnamespace::text,
           'renumbering needs the CREATE privilege on it',
           format('GRANT CREATE ON SCHEMA %s TO %I', c.relnamespace::regnamespace, current_user), array_agg(k.number)
    FROM _snowflake.mapped_keys(m) k JOIN pg_class c ON c.oid = k.tbl
    WHERE NOT has_schema_privilege(c.relnamespace, 'CREATE') GROUP BY c.relnamespace
$$;

CREATE FUNCTION _snowflake.family_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT * FROM _snowflake.key_blockers(m.job)
    UNION ALL
    SELECT 'blocker', fault.code, _snowflake.column_name(f.rel, f.col), fault.detail, NULL, array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number,
         _snowflake.member_faults(f, k.kind, k.change) fault
    WHERE f.changes AND k.kind IS NOT NULL GROUP BY f.rel, f.col, fault.code, fault.detail
    UNION ALL
    SELECT 'blocker', fault.code, t.rel::text, fault.detail, NULL, t.numbers
    FROM (SELECT f.rel, array_agg(DISTINCT f.key_number) FROM unnest(m.family) f WHERE f.changes OR f.is_key
          GROUP BY f.rel) t(rel, numbers),
    LATERAL (VALUES
        ('other_owner', CASE WHEN NOT _snowflake.owns(t.rel)
             THEN format('it belongs to role %s; migrate as a member of that role',
                         _snowflake.owner_of(t.rel)::regrole) END),
        ('extension_member', 'it belongs to extension ' || quote_ident(_snowflake.extension_of('pg_class', t.rel))
                             || ', so a dump would not carry the change')) fault(code, detail)
    WHERE fault.detail IS NOT NULL
    UNION ALL SELECT * FROM _snowflake.row_type_blockers(m.changes)
    UNION ALL SELECT * FROM _snowflake.ambiguous_column_blockers(m)
    UNION ALL SELECT * FROM _snowflake.split_condition_blockers(m)
    UNION ALL SELECT * FROM _snowflake.partial_reference_findings(m) f WHERE f.severity = 'blocker'
    UNION ALL SELECT * FROM _snowflake.remapping_blockers(m)
    UNION ALL SELECT * FROM _snowflake.conflict_blockers(m.job, m.family)
$$;

-- What stops a dependant from being made again.

-- The privileges that it takes, where the caller lacks them.
CREATE FUNCTION _snowflake.dependant_faults(d _snowflake.dependant) RETURNS TABLE (code text, detail text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema oid := CASE d.kind
        WHEN 'function' THEN (SELECT p.pronamespace FROM pg_proc p WHERE p.oid = d.objid)
        WHEN 'statistics' THEN (SELECT s.stxnamespace FROM pg_statistic_ext s WHERE s.oid = d.objid)
        ELSE (SELECT c.relnamespace FROM pg_class c WHERE c.oid = d.rel) END;
    is_view boolean := d.kind IN ('view', 'materialized view');
    has_owner boolean := is_view OR d.kind IN ('function', 'statistics');
    is_made_by_owner boolean := _snowflake.is_for_owner_only(d.create_sql, d.owner);
BEGIN
    IF NOT pg_has_role(d.owner, 'USAGE') THEN
        RETURN QUERY VALUES (d.blocker_code, d.blocker),
            ('other_owner', format('it belongs to role %s; migrate as a member of that role', d.owner::regrole));
        RETURN;
    END IF;
    RETURN QUERY VALUES
        (d.blocker_code, d.blocker),
        ('extension_member', 'it belongs to extension ' || quote_ident(_snowflake.extension_of(d.classid, d.objid))),
        ('schema_privilege', (
            SELECT format('making it again needs the CREATE privilege on schema %s for role %I',
                          schema::regnamespace, role)
            FROM unnest(ARRAY[current_user,
                              CASE WHEN has_owner OR is_made_by_owner THEN pg_get_userbyid(d.owner) END]) role
            WHERE (has_owner OR d.kind IN ('index', 'key', 'exclusion') AND d.create_sql IS NOT NULL)
              AND (is_made_by_owner OR NOT current_setting('is_superuser')::boolean)
              AND NOT has_schema_privilege(role, schema, 'CREATE') LIMIT 1)),
        ('other_grantor', (
            SELECT format('role %s has granted privileges on it; migrate as a member of that role', g.grantor::regrole)
            FROM (SELECT c.relacl FROM pg_class c WHERE c.oid = d.rel AND is_view
                  UNION ALL SELECT a.attacl FROM pg_attribute a WHERE a.attrelid = d.rel AND is_view
                  UNION ALL SELECT p.proacl FROM pg_proc p WHERE p.oid = d.objid AND d.kind = 'function') lists(acl),
                 aclexplode(acl) g
            WHERE g.grantor <> d.owner AND NOT pg_has_role(session_user, g.grantor, 'MEMBER') LIMIT 1));
END
$$;

-- An operator class or collation that an index names for a column whose type changes.
CREATE FUNCTION _snowflake.index_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'operator_class', d.object,
           format('it indexes column %I with operator class %I or a collation, which does not apply to %s; '
                  'drop it first', c.col, class.opcname, c.new_type), NULL, c.key_numbers
    FROM unnest(m.dependants) d
    JOIN pg_index i ON i.indexrelid = _snowflake.index_of(d)
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) part(attnum, class, coll)
    JOIN unnest(m.changes) c ON (c.rel, c.attnum) = (i.indrelid, part.attnum)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
    JOIN pg_opclass class ON class.oid = part.class
    WHERE d.kind IN ('index', 'key', 'exclusion') AND c.new_type_id IN ('int8'::regtype, 'int8[]'::regtype)
      AND (part.coll <> a.attcollation
           OR class.opcintype NOT IN (c.new_type_id, 'anyarray'::regtype) AND NOT (class.opcdefault AND EXISTS (
                  SELECT FROM pg_opclass wide
                  WHERE wide.opcmethod = class.opcmethod AND wide.opcdefault
                    AND wide.opcintype = CASE c.new_type_id WHEN 'int8'::regtype THEN c.new_type_id
                                                            ELSE 'anyarray'::regtype END)))
$$;

-- A table of another role is reported once, with the family, and not again for each of its parts.
CREATE FUNCTION _snowflake.dependant_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'blocker', fault.code, d.object, fault.detail, NULL, d.key_numbers
    FROM unnest(m.dependants) d, _snowflake.dependant_faults(d) fault
    WHERE fault.detail IS NOT NULL
      AND (d.rel IN (SELECT c.rel FROM unnest(m.changes) c WHERE NOT _snowflake.owns(c.rel))) IS NOT TRUE
    UNION ALL
    SELECT * FROM _snowflake.index_blockers(m)
$$;

-- What stops a migration, or deserves a warning, among the rows themselves. They are read through
-- _snowflake.run_on_all_rows, so that forced row-level security hides none.

-- "N rows (such as a, b, c)" for the values that a query returns, or NULL if there are none.
CREATE FUNCTION _snowflake.count_and_sample(query text) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    total bigint;
    sample text;
BEGIN
    SELECT r.n INTO total FROM _snowflake.run_on_all_rows(format('SELECT count(*) FROM (%s) found', query)) r(n bigint);
    IF total = 0 THEN
        RETURN NULL;
    END IF;
    SELECT string_agg(left(r.value, 100), ', ') INTO sample
    FROM _snowflake.run_on_all_rows(format('SELECT value::text FROM (%s LIMIT 3) found(value)', query)) r(value text);
    RETURN format('%s %s (such as %s)', total, CASE total WHEN 1 THEN 'row' ELSE 'rows' END, sample);
END
$$;

-- A finding if `query` returns rows, whose count goes between `before` and `after`.
CREATE FUNCTION _snowflake.row_finding(
    severity text, code text, object text, key_numbers int[], query text, before text, after text)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT severity, code, object, before || ' ' || offenders || after, query, key_numbers
    FROM _snowflake.count_and_sample(query) offenders WHERE offenders IS NOT NULL;
END
$$;

-- next_id is the lowest ID that the generator may give from now on. Activation calls this under its
-- lock, when the key is bigint, and then it reads only the two ends of the key's index.
CREATE FUNCTION _snowflake.kept_key_findings(k _snowflake.key, next_id bigint, activate boolean)
RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := _snowflake.column_name(k.tbl, k.col);
    type regtype := _snowflake.base_type(k.tbl, k.col);
    highest bigint;
    lowest bigint;
BEGIN
    SELECT r.low, r.high INTO lowest, highest
    FROM _snowflake.run_on_all_rows(format(
        'SELECT min(%1$s)::bigint, max(%1$s)::bigint FROM %2$s',
        CASE _snowflake.type_class(type) WHEN 'integer' THEN quote_ident(k.col)
                                 ELSE _snowflake.cast_sql(quote_ident(k.col), type, 'int8', or_null => true) END,
        k.tbl)) r(low bigint, high bigint);
    IF lowest < 0 THEN
        RETURN QUERY SELECT 'warning', 'negative_keys', key,
            format('it has negative values, down to %s; they are kept, but decoding one is an error', lowest),
            NULL, ARRAY[k.number];
    END IF;
    IF highest >= next_id THEN
        RETURN QUERY SELECT CASE WHEN activate THEN 'blocker' ELSE 'warning' END, 'keys_ahead', key,
            format('its highest value, %s, is not below the generator''s next ID, about %s; name the layout that '
                   'made it, wait for the clock to pass it, or renumber with time_from', highest, next_id),
            NULL, ARRAY[k.number];
    END IF;
END
$$;

CREATE FUNCTION _snowflake.repeated_key_findings(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A unique index on text does not keep out two spellings of one UUID.
    IF (k.kind, _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))) = ('uuid', 'text') OR NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = k.tbl AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
          AND i.indnkeyatts = 1 AND a.attname = k.col AND (c.relkind = 'p' OR NOT c.relhassubclass))
    THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'repeated_keys', _snowflake.column_name(k.tbl, k.col), ARRAY[k.number],
            format('SELECT %1$s FROM %2$s k WHERE %1$s IS NOT NULL GROUP BY 1 HAVING count(*) > 1',
                   _snowflake.old_id_sql(k, k.col, or_null => true), k.tbl),
            'renumbering needs it to be unique, and it repeats the value of', '');
    END IF;
END
$$;

CREATE FUNCTION _snowflake.time_findings(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    epoch timestamptz := (_snowflake.layout_info(k.layout)).epoch;
BEGIN
    k.time_zone := coalesce(k.time_zone, 'UTC');  -- its lack is a blocker of its own, which should not hide this one
    -- The clock is read after the snapshot is taken, or a row inserted meanwhile would be in the future.
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        CASE k.bad_time WHEN 'clamp' THEN 'warning' ELSE 'blocker' END, 'bad_time',
        _snowflake.column_name(k.tbl, coalesce(k.time_from, k.col)), ARRAY[k.number],
        format('SELECT concat(id, %L, coalesce(at::text, %L)) '
               'FROM (SELECT k.%I AS id, %s AS at FROM %s k OFFSET 0) timed '
               'WHERE id IS NOT NULL AND (at BETWEEN %s AND clock_timestamp()) IS NOT TRUE',
               ' at ', 'NULL', k.col, _snowflake.time_sql(k, clock_timestamp()), k.tbl, _snowflake.time_literal(epoch)),
        format('the time is NULL, before the layout''s epoch (%s) or in the future in', epoch),
        '; bad_time => ''clamp'' gives early rows the epoch and the others the time of the migration');
END
$$;

-- A query for the values that a member holds for its key, as `id`. `condition` picks other rows than its own.
CREATE FUNCTION _snowflake.held_values_sql(f _snowflake.member, condition text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT id FROM (SELECT %s AS id FROM %s m%s) held WHERE id IS NOT NULL%s',
                  format(CASE WHEN f.is_array THEN 'unnest(m.%I)' ELSE 'm.%I' END, f.col), f.rel,
                  ' WHERE ' || coalesce(condition, _snowflake.condition_sql(f, 'm.')),
                  CASE WHEN f.stays_text AND NOT f.is_array THEN ' AND id::text <> ''''' END);
END
$$;

-- Whether held.id is in a column of the key's table: the key, or the old keys.
CREATE FUNCTION _snowflake.has_parent_sql(k _snowflake.key, f _snowflake.member, col name, kind text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    k.kind := kind;
    RETURN format('EXISTS (SELECT FROM %s k WHERE %s = %s)', k.tbl, _snowflake.old_id_sql(k, col, or_null => true),
                  _snowflake.cast_sql('held.id', f.base_type, _snowflake.kind_type(kind), or_null => true));
END
$$;

-- Every member is checked, because a foreign key may be NOT VALID, cover only some partitions,
-- skip rows with a NULL in another of its columns, or have been disabled for a load. A late member
-- may hold old keys and new IDs alike, but no value that could be either.
CREATE FUNCTION _snowflake.orphan_findings(k _snowflake.key, f _snowflake.member) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_present text := CASE WHEN NOT f.is_late THEN _snowflake.has_parent_sql(k, f, k.col, k.kind)
                            WHEN _snowflake.type_class(f.base_type) <> 'uuid'
                                THEN _snowflake.has_parent_sql(k, f, k.col, 'integer') END;
    is_old text := CASE WHEN f.is_late AND f.remaps THEN _snowflake.has_parent_sql(k, f, k.keep_old_as, k.kind) END;
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'orphans', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        concat(_snowflake.held_values_sql(f), ' AND NOT ' || is_present, ' AND NOT ' || is_old),
        format('its value has no parent in %s, and so no new ID, in', k.tbl),
        '; if those rows refer to another table, limit the entry of "also" with "when"; otherwise give them a '
        'parent, or set the value to NULL');
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'old_or_new', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        _snowflake.held_values_sql(f) || ' AND ' || is_present || ' AND ' || is_old,
        format('its value is both an ID of %s and an old key in', k.tbl),
        '; update the column by hand, joining to ' || quote_ident(k.keep_old_as));
END
$$;

-- Whether a member's table has rows, and none meets its condition.
CREATE FUNCTION _snowflake.is_condition_unmet(f _snowflake.member) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.is_unmet FROM _snowflake.run_on_all_rows(format(
        'SELECT EXISTS (SELECT FROM %1$s) AND NOT EXISTS (SELECT FROM %1$s WHERE %2$s)', f.rel,
        _snowflake.condition_sql(f))) r(is_unmet boolean)
$$;

-- Rows of a polymorphic column that hold the key's values, under a value of "when" that no migration
-- was given: a type has been renamed or added since, or renumbered by a role that could not see the
-- record. Other keys' conditions count, because values are unique only within their table.
CREATE FUNCTION _snowflake.outdated_condition_blockers(
    k _snowflake.key, f _snowflake.member, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given _snowflake.member := f;
    covered text;
BEGIN
    FOR given.when_col, given.when_value IN
        SELECT r.when_col, r.when_value FROM _snowflake.recorded_conditions() r
        WHERE r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel))
        UNION
        SELECT o.when_col, o.when_value FROM unnest(family) o WHERE (o.rel, o.col) = (f.rel, f.col)
    LOOP
        covered := concat_ws(' OR ', covered, _snowflake.condition_sql(given));
    END LOOP;
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'condition_outdated', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        format('%s AND %s', _snowflake.held_values_sql(f, format('(%s) IS NOT TRUE', covered)),
               _snowflake.has_parent_sql(k, f, k.col, k.kind)),
        format('it holds values of %s, with a value of %I that no migration was given, in',
               _snowflake.column_name(k.tbl, k.col), f.when_col),
        CASE k.change
            WHEN 'restore'
            THEN '; first call snowflake_migrate() for their table, with an entry of "also" for that value'
            ELSE format(', and no row has the recorded %I = %L; name it in "also" again, with the value that stands '
                        'for %s now', f.when_col, f.when_value, k.tbl) END);
END
$$;

-- Old keys are often those of other types too. So a renumbering doubts only a recorded condition that
-- no row meets, on a column that the call does not name.
CREATE FUNCTION _snowflake.is_condition_in_doubt(k _snowflake.key, f _snowflake.member) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN k.change <> 'renumber' THEN k.change = 'restore'
                WHEN EXISTS (SELECT FROM unnest(k.also) r
                             WHERE r.is_new AND r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel)))
                THEN false
                ELSE _snowflake.is_condition_unmet(f) END
$$;

CREATE FUNCTION _snowflake.member_row_findings(k _snowflake.key, f _snowflake.member) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT f.is_key AND (f.remaps OR f.is_late) THEN
        RETURN QUERY SELECT * FROM _snowflake.orphan_findings(k, f);
    END IF;
    IF f.changes AND NOT f.remaps AND NOT f.stays_text AND _snowflake.type_class(f.base_type) IN ('text', 'numeric')
    THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'not_a_bigint', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
            format('%s AND %s IS NULL', _snowflake.held_values_sql(f),
                   _snowflake.cast_sql('id', f.base_type, 'int8', or_null => true)),
            'its value would not stay the same as a bigint in',
            '; correct those, or give every row a new ID with renumber => true');
    END IF;
    -- A mistyped value would leave the rows that it meant as they are.
    IF f.remaps AND f.when_value IS NOT NULL THEN
        RETURN QUERY
        SELECT 'warning', 'condition_unmet', _snowflake.column_name(f.rel, f.col),
               format('no row has %I = %L, so none is remapped to %s', f.when_col, f.when_value, k.tbl),
               format('SELECT %I, count(*) FROM %s GROUP BY 1', f.when_col, f.rel), ARRAY[k.number]
        WHERE _snowflake.is_condition_unmet(f);
    END IF;
END
$$;

-- A row that no condition covers keeps its value, which it cannot if UUIDs become numbers, or back.
CREATE FUNCTION _snowflake.uncovered_row_findings(family _snowflake.member[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT found.*
    FROM (SELECT f.rel, f.col, min(f.when_col::text) AS when_col, array_agg(DISTINCT f.key_number) AS numbers,
                 string_agg(_snowflake.condition_sql(f), ' OR ') AS covered
          FROM unnest(family) f
          WHERE f.is_root AND f.changes AND f.when_value IS NOT NULL AND _snowflake.is_readable(f.rel)
            AND 'uuid' IN (_snowflake.type_class(f.base_type),
                           _snowflake.type_class(_snowflake.element_type(f.new_type_id)))
          GROUP BY f.rel, f.col) c,
         _snowflake.row_finding(
             'blocker', 'uncovered_rows', _snowflake.column_name(c.rel, c.col), c.numbers,
             format('SELECT %I FROM %s WHERE %I IS NOT NULL AND (%s) IS NOT TRUE', c.when_col, c.rel, c.col, c.covered),
             format('its type must change, and no entry of "also" covers the %I of', c.when_col),
             '; migrate those tables in the same call, each with an entry, or change the column to text first') found
$$;

-- Without a record, as after a dump of chosen schemas, nothing says whether a key that generates IDs
-- was renumbered. A reference that is named late then keeps its values, which may be old keys.
CREATE FUNCTION _snowflake.unrecorded_key_warnings(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    next record;
BEGIN
    FOR next IN
        SELECT k, f FROM unnest(job.keys) k, unnest(k.also) r, unnest(family) f
        WHERE k.generates AND (f.key_number, f.rel, f.col) = (k.number, r.rel, r.col)
          AND f.when_value IS NOT DISTINCT FROM r.when_value AND _snowflake.record_of(k.tbl, k.col) IS NULL
          AND _snowflake.can_hold(_snowflake.type_class(f.base_type), 'integer')
          AND _snowflake.is_readable(k.tbl) AND _snowflake.is_readable(f.rel)
    LOOP
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'warning', 'no_record', _snowflake.column_name((next.f).rel, (next.f).col), ARRAY[(next.k).number],
            format('%s AND NOT %s', _snowflake.held_values_sql(next.f),
                   _snowflake.has_parent_sql(next.k, next.f, (next.k).col, 'integer')),
            format('it keeps its values, as there is no record that %s was renumbered, and has no parent in',
                   (next.k).tbl), '; if those are old keys, update them by hand');
    END LOOP;
END
$$;

-- Keys in `skipped` have blockers that would make reading their rows fail.
CREATE FUNCTION _snowflake.row_findings(m _snowflake.migration, skipped int[]) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    activate boolean := (m.job).activate;
    next record;
BEGIN
    FOR next IN
        SELECT k, f FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
        WHERE f.is_root AND k.number <> ALL (skipped) AND _snowflake.is_readable(k.tbl)
          AND _snowflake.is_readable(f.rel)
        ORDER BY k.number, NOT f.is_key
    LOOP
        IF (next.f).is_key AND (next.k).change = 'renumber' THEN
            RETURN QUERY SELECT * FROM _snowflake.repeated_key_findings(next.k);
            RETURN QUERY SELECT * FROM _snowflake.time_findings(next.k);
        ELSIF (next.f).is_key AND (next.k).change = 'widen' AND NOT (next.k).generates THEN
            RETURN QUERY SELECT * FROM _snowflake.kept_key_findings(
                next.k, _snowflake.min_id(clock_timestamp() + (_snowflake.layout_info((next.k).layout)).tick,
                                          (next.k).layout), activate);
        END IF;
        RETURN QUERY SELECT * FROM _snowflake.member_row_findings(next.k, next.f);
    END LOOP;
    RETURN QUERY SELECT * FROM _snowflake.uncovered_row_findings(m.family);
    RETURN QUERY
    SELECT found.*
    FROM (SELECT DISTINCT ON (k.number, f.rel, f.col) k, f
          FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
          WHERE CASE WHEN f.is_root AND f.when_value IS NOT NULL AND k.number <> ALL (skipped)
                          AND _snowflake.is_readable(k.tbl) AND _snowflake.is_readable(f.rel)
                     THEN _snowflake.is_condition_in_doubt(k, f) END) doubted,
         _snowflake.outdated_condition_blockers(doubted.k, doubted.f, m.family) found;
END
$$;

-- A transaction keeps a lock on everything that it rewrites, drops or makes. Filling the server's
-- table of locks would fail it late, and other sessions with it.

-- The numbers are counts from pg_locks.
CREATE FUNCTION _snowflake.locks_needed(m _snowflake.migration) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT (SELECT coalesce(sum(CASE WHEN c.relkind = 'p' THEN 1 WHEN c.reltoastrelid = 0 THEN 6 ELSE 10 END
                                + (SELECT count(*) FROM pg_index i WHERE i.indrelid = c.oid)), 0)
            FROM pg_class c WHERE c.oid IN (SELECT x.rel FROM unnest(m.changes) x))::bigint
           * CASE (m.job).method WHEN 'copy' THEN 2 ELSE 1 END  -- for the work tables
         + (SELECT coalesce(sum(CASE d.kind WHEN 'foreign key' THEN 6 WHEN 'view' THEN 5 WHEN 'key' THEN 3
                                            WHEN 'materialized view' THEN 20 ELSE 1 END), 0)
            FROM unnest(m.dependants) d)::bigint
         + (SELECT coalesce(sum(CASE k.change WHEN 'widen' THEN 4 ELSE 14 END), 0) FROM unnest((m.job).keys) k)::bigint
$$;

-- The table can borrow over half as much again as its size.
CREATE FUNCTION _snowflake.lock_table_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'lock_table', 'max_locks_per_transaction',
           format('the migration needs about %s locks, and the server''s table has room for %s; raise '
                  'max_locks_per_transaction to %s and restart, or migrate fewer tables in a call',
                  needed, room, enough),
           format('ALTER SYSTEM SET max_locks_per_transaction = %s', enough), NULL::int[]
    FROM _snowflake.locks_needed(m) needed,
         LATERAL (SELECT _snowflake.lock_table_size() * 3 / 2, needed / _snowflake.lock_table_processes() + 1)
             server(room, enough)
    WHERE needed > room
$$;
-- Decides whether a job may go ahead, and with which of its keys.

-- An accepted blocker becomes a warning.
CREATE FUNCTION _snowflake.with_accepted(findings _snowflake.finding[], accept text[]) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT CASE WHEN f.severity = 'blocker' AND f.code = ANY (accept)
                         AND f.code = ANY (_snowflake.acceptable_codes())
                    THEN ROW('warning', f.code, f.object, 'accepted: ' || f.detail, f.sql,
                             f.key_numbers)::_snowflake.finding
                    ELSE f END
        FROM unnest(findings) f)
$$;

CREATE FUNCTION _snowflake.refuse(job _snowflake.job, findings _snowflake.finding[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    blockers _snowflake.finding[] := ARRAY(SELECT f FROM unnest(findings) f WHERE f.severity = 'blocker');
BEGIN
    IF cardinality(blockers) = 0 THEN
        RETURN;
    END IF;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('migration of %s is blocked by %s%s', _snowflake.job_name(job), blockers[1].object,
                         ' and ' || nullif(cardinality(blockers) - 1, 0)::text || ' more'),
        DETAIL = (SELECT string_agg(format('%s: %s', b.object, b.detail), E'\n') FROM unnest(blockers[:100]) b),
        HINT = concat_ws(' ',
            (SELECT 'To go ahead all the same, pass accept => '
                    || quote_literal(array_agg(DISTINCT b.code) FILTER (WHERE is_acceptable)) || '.'
             FROM unnest(blockers) b, LATERAL (SELECT b.code = ANY (_snowflake.acceptable_codes())) a(is_acceptable)),
            (SELECT 'These cannot be accepted: ' || string_agg(DISTINCT b.code, ', ') || '.'
             FROM unnest(blockers) b WHERE b.code <> ALL (_snowflake.acceptable_codes())),
            CASE WHEN cardinality(job.keys) > 1 AND NOT job.skip_blocked
                 THEN 'skip_blocked => true migrates the other keys.' END,
            'The plan takes the same options, and lists these without changing anything.');
END
$$;

CREATE FUNCTION _snowflake.print_warnings(findings _snowflake.finding[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    warning _snowflake.finding;
BEGIN
    FOR warning IN SELECT * FROM unnest(findings) f WHERE f.severity = 'warning' LOOP
        RAISE WARNING '%: %', warning.object, warning.detail
            USING DETAIL = concat_ws(E'\n', format('Its code is %s.', warning.code), warning.sql);
    END LOOP;
END
$$;

-- The keys for which an earlier call has done all that this one asks, and what to say of each.
CREATE FUNCTION _snowflake.finished_keys(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', 'nothing_to_do', _snowflake.column_name(k.tbl, k.col),
           concat('it is already ', CASE WHEN k.generates THEN 'migrated' ELSE 'widened' END, '; nothing to do',
                  CASE WHEN k.generates AND k.time_from IS NOT NULL AND NOT k.was_renumbered
                       THEN '. time_from is not applied, because the old keys were kept and IDs have been generated '
                            'since; to renumber every row all the same, first drop the column''s default' END),
           NULL, ARRAY[k.number]
    FROM unnest(job.keys) k
    WHERE k.number NOT IN (SELECT f.key_number FROM unnest(family) f WHERE f.changes OR f.is_late)
      AND NOT (k.was_renumbered AND EXISTS (SELECT FROM unnest(k.also) r WHERE r.is_new))  -- undo needs it recorded
      AND CASE WHEN k.generates THEN _snowflake.layout_of(k.tbl, k.col)::text = k.layout::text
               WHEN NOT job.activate AND NOT EXISTS (SELECT FROM unnest(k.also) r WHERE r.is_new) THEN (
                   SELECT r->>'phase' = 'widened' AND r->'options'->>'layout' = k.layout::text
                   FROM _snowflake.record_of(k.tbl, k.col) r) END
$$;

CREATE FUNCTION _snowflake.keys_of(findings _snowflake.finding[]) RETURNS int[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT DISTINCT unnest(f.key_numbers) FROM unnest(findings) f)
$$;

CREATE FUNCTION _snowflake.without_keys(job _snowflake.job, numbers int[]) RETURNS _snowflake.job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.keys := ARRAY(SELECT k FROM unnest(job.keys) k WHERE k.number NOT IN (SELECT unnest(numbers)));
    RETURN job;
END
$$;

-- All blockers that need no reading of rows. Keys of no known kind have theirs already.
CREATE FUNCTION _snowflake.catalog_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unknown int[] := ARRAY(SELECT k.number FROM unnest((m.job).keys) k WHERE k.kind IS NULL);
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.family_blockers(m);
    IF cardinality(unknown) > 0 THEN
        m := _snowflake.discover(_snowflake.without_keys(m.job, unknown));
    END IF;
    IF (m.job).activate THEN
        RETURN QUERY SELECT * FROM _snowflake.activation_blockers(
            _snowflake.without_keys(m.job, ARRAY(SELECT k.number FROM unnest((m.job).keys) k WHERE k.generates)));
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.dependant_blockers(m);
    RETURN QUERY SELECT * FROM _snowflake.application_findings(m);
END
$$;

CREATE FUNCTION _snowflake.skipped_key_warnings(job _snowflake.job, blockers _snowflake.finding[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'skipped', coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text),
           'it is left as it is, because of '
           || string_agg(format('%s (%s): %s', b.object, b.code, b.detail), E'\nand ' ORDER BY b.ordinality),
           NULL, ARRAY[k.number]
    FROM unnest(blockers) WITH ORDINALITY b, unnest(b.key_numbers) blocked
    JOIN unnest(job.keys) k ON k.number = blocked GROUP BY k.number, k.tbl, k.col ORDER BY k.number
$$;

-- The migration of the keys that are left to do, and all findings. `method_findings` are a method's
-- own. Leaving a blocked key out can block another, as in a view that compares the two, so
-- skip_blocked goes round until none is; each round has fewer keys.
CREATE FUNCTION _snowflake.assess(
    job _snowflake.job, method_findings _snowflake.finding[],
    OUT m _snowflake.migration, OUT findings _snowflake.finding[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    family _snowflake.member[] := _snowflake.family(job);
    left_out _snowflake.finding[] := ARRAY(SELECT f FROM _snowflake.finished_keys(job, family) f);
    blockers _snowflake.finding[];
    unrecorded _snowflake.finding[];
BEGIN
    PERFORM set_config('lock_timeout', job.lock_timeout, true);
    unrecorded := ARRAY(SELECT f FROM _snowflake.unrecorded_key_warnings(job, family) f);
    LOOP
        job := _snowflake.without_keys(job, _snowflake.keys_of(left_out));
        m := _snowflake.discover(job, family => CASE WHEN cardinality(left_out) = 0 THEN family END);
        findings := ARRAY(SELECT f FROM _snowflake.catalog_findings(m) f);
        findings := _snowflake.with_accepted(findings || ARRAY(
            SELECT f FROM _snowflake.row_findings(m, _snowflake.keys_of(ARRAY(
                SELECT b FROM unnest(findings) b WHERE b.code IN ('no_key', 'key_type', 'reference_type')))) f
            UNION ALL
            SELECT f FROM unnest(method_findings) f
            WHERE coalesce(f.key_numbers && ARRAY(SELECT k.number FROM unnest(job.keys) k), cardinality(job.keys) > 0)),
            job.accept);
        blockers := ARRAY(SELECT f FROM unnest(findings) f WHERE f.severity = 'blocker');
        EXIT WHEN NOT job.skip_blocked OR cardinality(blockers) = 0
               OR EXISTS (SELECT FROM unnest(blockers) b WHERE coalesce(cardinality(b.key_numbers), 0) = 0);
        left_out := left_out || ARRAY(SELECT f FROM _snowflake.skipped_key_warnings(job, blockers) f);
    END LOOP;
    findings := left_out || unrecorded || findings || ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f);
    IF cardinality(job.keys) > 0 AND NOT EXISTS (SELECT FROM unnest(job.keys) k WHERE k.kind IS NULL) THEN
        findings := findings || ARRAY(SELECT f FROM _snowflake.warnings(m) f);
    END IF;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;

-- What every migrating call does before it changes anything: fails if it is blocked, prints the
-- warnings, and returns the migration, which has no keys if nothing is left to do.
CREATE FUNCTION _snowflake.review(job _snowflake.job, method_findings _snowflake.finding[] DEFAULT NULL)
RETURNS _snowflake.migration
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    assessed record;
    finished _snowflake.finding[];
BEGIN
    SELECT * INTO assessed FROM _snowflake.assess(job, method_findings);
    PERFORM _snowflake.refuse((assessed.m).job, assessed.findings);
    finished := ARRAY(SELECT f FROM unnest(assessed.findings) f WHERE f.code = 'nothing_to_do');
    IF cardinality(finished) = 1 THEN
        RAISE NOTICE '%: %', finished[1].object, finished[1].detail;
    ELSIF cardinality(finished) > 1 THEN
        RAISE NOTICE '% keys are already migrated; nothing to do for them', cardinality(finished);
    ELSIF cardinality(job.keys) = 0 THEN
        RAISE NOTICE 'there is no key to migrate; nothing to do' USING HINT = 'snowflake_survey() lists the keys.';
    END IF;
    PERFORM _snowflake.print_warnings(ARRAY(SELECT f FROM unnest(assessed.findings) f WHERE f.code <> 'nothing_to_do'));
    RETURN assessed.m;
END
$$;

-- How views, constraints and routines use a job's keys. src/pg/migrate/application/flow.h reads them.

-- kind is one of:
--   type error, no function   it will not parse with the new types; detail has the error
--   narrow column             a key is stored in target.attnum, whose type cannot hold an ID
--   narrow variable           a key is stored in, or compared with, such a variable
--   narrow cast, product      a key is cast to such a type, or multiplied
--   key assigned              a BEFORE INSERT trigger gives the key a value of its own
--   reference                 a key is stored in, or compared with, target.attnum
--   constant                  a key is compared with a constant, by the operator in detail
--   sequence                  it names the sequence target, or that of the key in sources
--   lastval                   it calls lastval(), after inserting into target if that is known
--   row written, row copied   a row of target is filled, or taken apart, by position
--   call                      it calls the routine target
--   unread                    a statement or routine cannot be read; detail says why
CREATE TYPE _snowflake.key_use AS (
    kind        text,
    classid     oid,
    objid       oid,
    trigger_id  oid,      -- the trigger through which the routine runs
    statement   text,     -- NULL for a tree that the catalog stores
    line        int,
    sources     int[],    -- the keys concerned; from follow_keys(), places in its arrays
    is_certain  boolean,  -- it happens whenever a row with a new ID gets there
    detail      text,
    target      oid,
    attnum      smallint,
    destination oid,      -- the table that a row is copied into
    variable    text,
    type_name   text
);

-- The first four arrays describe the columns that hold keys, and the next two the objects to read.
CREATE FUNCTION _snowflake.follow_keys(
    rels oid[], attnums smallint[], new_types oid[], are_keys boolean[], classids oid[], objids oid[], search_path text)
RETURNS SETOF _snowflake.key_use AS 'MODULE_PATHNAME_migrate', 'snowflake_follow_keys' LANGUAGE c STABLE STRICT
SET client_min_messages = error;

CREATE FUNCTION _snowflake.words(source text) RETURNS text[]
    AS 'MODULE_PATHNAME_migrate', 'snowflake_words' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- A word that any text which spells the name must have; '' if the name has none.
CREATE FUNCTION _snowflake.word_of(spelled name) RETURNS text
LANGUAGE sql IMMUTABLE STRICT RETURN coalesce((_snowflake.words(spelled::text))[1], '') COLLATE "C";

-- The routines whose source the catalog has, other than the server's and our internal ones.
CREATE FUNCTION _snowflake.users_routines() RETURNS SETOF pg_proc
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_proc p
    WHERE p.oid >= 16384 AND p.pronamespace <> '_snowflake'::regnamespace
      AND p.prolang NOT IN (SELECT l.oid FROM pg_language l WHERE l.lanname IN ('c', 'internal'))
$$;

-- The routines that may use these relations: by a name in their text, by an argument or result, or
-- by calling one that may. This only narrows down what is parsed.
CREATE FUNCTION _snowflake.routines_near(rels oid[], more_words text[]) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE routine AS MATERIALIZED (
        SELECT p.oid, _snowflake.word_of(p.proname) AS name, p.proargtypes::oid[] || p.prorettype AS types,
               _snowflake.words(p.prosrc) || ''::text || ARRAY(
                   SELECT _snowflake.word_of(callee.proname)
                   FROM pg_depend d JOIN pg_proc callee ON callee.oid = d.refobjid
                   WHERE p.prosqlbody IS NOT NULL
                     AND (d.classid, d.objid, d.refclassid) = ('pg_proc'::regclass, p.oid, 'pg_proc'::regclass)
               ) AS words
        FROM _snowflake.users_routines() p
        WHERE p.prokind IN ('f', 'p') AND p.prorettype <> 'event_trigger'::regtype
          AND p.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_proc'::regclass, 'e'))
    ), mention AS MATERIALIZED (
        SELECT DISTINCT r.name, word COLLATE "C" FROM routine r, unnest(r.words) word
    ), rel AS (
        SELECT c.relname, c.reltype FROM unnest(rels) id JOIN pg_class c ON c.oid = id
    ), taking AS (
        SELECT r.oid, r.name FROM routine r, unnest(r.types) type WHERE type IN (SELECT reltype FROM rel)
    ), wanted(word) AS (
        SELECT _snowflake.word_of(relname) COLLATE "C" FROM rel
        UNION SELECT unnest(more_words)
        UNION SELECT name FROM taking
        UNION SELECT mention.name FROM wanted JOIN mention USING (word)
    )
    SELECT r.oid FROM routine r, unnest(r.words) word WHERE word COLLATE "C" IN (SELECT w.word FROM wanted w)
    UNION SELECT oid FROM taking
$$;

-- The routines, each as itself or as the function of each of its triggers, and all triggers on rels.
CREATE FUNCTION _snowflake.code_objects(rels oid[], routines oid[]) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'pg_proc'::regclass::oid, p.oid FROM unnest(routines) id JOIN pg_proc p ON p.oid = id
    WHERE p.prorettype <> 'trigger'::regtype
    UNION ALL
    SELECT 'pg_trigger'::regclass::oid, t.oid FROM pg_trigger t
    WHERE NOT t.tgisinternal AND t.tgparentid = 0
      AND (t.tgrelid IN (SELECT unnest(rels)) OR t.tgfoid IN (SELECT unnest(routines)))
$$;

CREATE FUNCTION _snowflake.path_text(schemas name[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(string_agg(quote_ident(schema), ', '), '') FROM unnest(schemas) schema
$$;

-- The family's tables, and the views over them.
CREATE FUNCTION _snowflake.relations_of(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT f.rel::oid FROM unnest(m.family) f
                 UNION SELECT d.rel FROM unnest(m.dependants) d WHERE d.kind IN ('view', 'materialized view'))
$$;

-- Reads the dependants, the family's triggers and these routines. A column that is bigint already
-- has no dependants, but what uses it will meet larger values all the same. NULL if there are no uses.
CREATE FUNCTION _snowflake.key_uses(m _snowflake.migration, routines oid[]) RETURNS _snowflake.key_use[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH held AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, f.rel::oid, f.attnum, bool_or(f.is_key) AS is_key,
               coalesce(min(f.new_type_id::oid) FILTER (WHERE f.changes), a.atttypid) AS new_type,
               array_agg(f.key_number) AS key_numbers
        FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
        GROUP BY f.rel, f.attnum, a.atttypid
    ), object(classid, objid) AS (
        SELECT d.classid::oid, d.objid FROM unnest(m.dependants) d WHERE d.kind NOT IN ('foreign key', 'key')
        UNION
        SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass END, coalesce(r.ev_class, d.objid)
        FROM unnest(m.family) f
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, f.rel, f.attnum)
        LEFT JOIN pg_rewrite r ON (d.classid, d.objid, '1') = ('pg_rewrite'::regclass, r.oid, r.ev_type)
        WHERE NOT f.changes
        UNION
        SELECT * FROM _snowflake.code_objects(_snowflake.relations_of(m), routines)
    ), use AS MATERIALIZED (
        SELECT DISTINCT u.*
        FROM (SELECT array_agg(rel ORDER BY place), array_agg(attnum ORDER BY place),
                     array_agg(new_type ORDER BY place), array_agg(is_key ORDER BY place) FROM held) h(r, a, t, k),
             (SELECT array_agg(classid), array_agg(objid) FROM object) o(classids, objids),
             _snowflake.follow_keys(h.r, h.a, h.t, h.k, o.classids, o.objids,
                                    _snowflake.path_text((m.job).search_path)) u
    ), source AS (
        SELECT s.sources, array_agg(DISTINCT number) AS key_numbers
        FROM (SELECT DISTINCT sources FROM use) s, unnest(s.sources) p(place) JOIN held USING (place),
             unnest(held.key_numbers) number
        GROUP BY s.sources
    )
    SELECT array_agg(ROW(kind, classid, objid, trigger_id, statement, line, coalesce(source.key_numbers, '{}'),
                         is_certain, detail, target, attnum, destination, variable, type_name)::_snowflake.key_use)
    FROM use LEFT JOIN source USING (sources)
$$;

-- A statement on one line, and short enough to read.
CREATE FUNCTION _snowflake.excerpt(statement text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN length(line) > 160 THEN left(line, 157) || '...' ELSE line END
    FROM array_to_string(array_remove(string_to_array(translate(statement, E'\n\r\t', '   '), ' '), ''), ' ') line
$$;

-- The routines that certainly write or copy a row of these tables by position. trigger_id is the
-- trigger through which one does, if any.
CREATE FUNCTION _snowflake.positional_writers(rels regclass[], search_path name[] DEFAULT current_schemas(false))
RETURNS TABLE (routine regprocedure, rel regclass, statement text, trigger_id oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT u.objid::regprocedure, u.target::regclass, _snowflake.excerpt(u.statement), min(u.trigger_id)
    FROM (SELECT array_agg(classid), array_agg(objid)
          FROM _snowflake.code_objects(rels::oid[], ARRAY(SELECT _snowflake.routines_near(rels::oid[], '{}'))))
             o(classids, objids),
         _snowflake.follow_keys('{}', '{}', '{}', '{}', o.classids, o.objids,
                                _snowflake.path_text(positional_writers.search_path)) u
    WHERE u.kind IN ('row written', 'row copied') AND u.statement IS NOT NULL AND u.target IN (SELECT unnest(rels))
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
$$;
-- Which table a column's name points to, by the customs of schemas and ORMs.

-- As in parent_post_id, for parentPostID.
CREATE FUNCTION _snowflake.snake_case(spelled text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN lower(regexp_replace(translate(spelled COLLATE "C", ' -', '__'),
                            '(?<=[a-z0-9])(?=[A-Z])|(?<=ed)(?=by$)', '_', 'g'));

-- A name in snake case, without what marks it as a key.
CREATE FUNCTION _snowflake.unmarked(spelled text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN regexp_replace(spelled COLLATE "C", '(^|_)(uuid|guid|key|ref|fk|no|pk)s?[0-9]?$|_?ids?[0-9]?$|^(ids?|fk)_', '');

-- Each run of a name's last words, joined: orderitem and item, for order_item.
CREATE FUNCTION _snowflake.endings(spelled text) RETURNS TABLE (ending text, is_whole boolean)
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    words text[] := array_remove(string_to_array(spelled, '_'), '');
BEGIN
    FOR start IN 1..cardinality(words) LOOP
        ending := array_to_string(words[start:], '');
        is_whole := start = 1;
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.singulars(word text) RETURNS text[]
LANGUAGE sql IMMUTABLE STRICT
RETURN CASE WHEN word = 'people' THEN ARRAY[word, 'person']
            WHEN word LIKE '%ies' THEN ARRAY[word, left(word, -1), left(word, -3) || 'y']
            WHEN word LIKE '_%es' THEN ARRAY[word, left(word, -1), left(word, -2)]
            WHEN word LIKE '_%s' THEN ARRAY[word, left(word, -1)] ELSE ARRAY[word] END;

-- The column beside this one that says which table it refers to, if it looks polymorphic.
CREATE FUNCTION _snowflake.type_column(rel regclass, col name) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spelled text COLLATE "C" := _snowflake.snake_case(col);
    stem text COLLATE "C" := replace(_snowflake.unmarked(spelled), '_', '');
    siblings text[] COLLATE "C" := ARRAY[stem || 'type', stem || 'table', stem || 'tablename', stem || 'kind',
                                         stem || 'class', stem || 'model', stem || 'typeid', stem || 'contenttypeid'];
BEGIN
    IF stem IN ('', replace(spelled, '_', '')) THEN
        RETURN NULL;
    END IF;
    IF stem LIKE '%object' THEN  -- Django's generic relations, and Zabbix's events
        siblings := siblings || ARRAY[left(stem, -6) || 'contenttypeid', stem];
    END IF;
    IF stem IN ('object', 'record', 'row', 'entity', 'ref', 'res', 'foreign') THEN
        siblings := siblings || '{tablename,table,tbl,model,modelname,entity,entityname,classname,type}';
    END IF;
    RETURN (SELECT a.attname
            FROM pg_attribute a, array_position(siblings, replace(_snowflake.snake_case(a.attname), '_', '')) place
            WHERE a.attrelid = rel AND a.attnum > 0 AND place IS NOT NULL ORDER BY place LIMIT 1);
END
$$;

-- The words by which columns call each table that has a key. likelihood is 4 for its own name, 3
-- for its key's, 2 for its name without a prefix or a foreign key's, and 1 for a word with no mark.
CREATE FUNCTION _snowflake.table_stems(keys _snowflake.key[])
RETURNS TABLE (stem text, schema oid, tbl oid, key_number int, likelihood int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH constrained AS MATERIALIZED (
        SELECT x.contype, x.conrelid, x.confrelid, _snowflake.snake_case(a.attname) AS spelled,
               bool_or(x.contype = 'f') OVER (PARTITION BY x.conrelid, a.attnum) AS is_reference
        FROM pg_constraint x JOIN pg_attribute a ON a.attrelid = x.conrelid AND x.conkey = ARRAY[a.attnum]
        WHERE x.contype IN ('p', 'f') AND x.conrelid >= 16384 AND x.conparentid = 0
    ), keyed AS (
        SELECT c.oid, c.relnamespace, k.number, _snowflake.snake_case(c.relname) AS spelled,
               coalesce(_snowflake.snake_case(k.col), own.spelled) AS key_name
        FROM unnest(keys) k FULL JOIN (SELECT * FROM constrained WHERE contype = 'p' AND NOT is_reference) own
             ON own.conrelid = k.tbl::oid
        JOIN pg_class c ON c.oid = coalesce(k.tbl::oid, own.conrelid)
    )
    SELECT stem COLLATE "C", relnamespace, oid, number, max(likelihood)
    FROM (SELECT t.*, singular, CASE WHEN e.is_whole THEN 4 ELSE 2 END
          FROM keyed t, _snowflake.endings(t.spelled) e, unnest(_snowflake.singulars(e.ending)) singular
          UNION ALL
          SELECT t.*, replace(_snowflake.unmarked(t.key_name), '_', ''), 3
          FROM keyed t WHERE _snowflake.unmarked(t.key_name) <> t.key_name
          UNION ALL
          SELECT t.*, replace(_snowflake.unmarked(f.spelled), '_', ''),
                 CASE WHEN _snowflake.unmarked(f.spelled) = f.spelled THEN 1 ELSE 2 END
          FROM keyed t JOIN constrained f ON f.confrelid = t.oid
          WHERE _snowflake.unmarked(f.spelled) NOT IN ('parent', 'child', 'source', 'target', 'type')
          UNION ALL
          SELECT t.*, unnest('{by,creator,author,owner,assignee}'::text[]), 1
          FROM keyed t WHERE t.spelled IN ('user', 'users', 'auth_user', 'usr')
    ) s(oid, relnamespace, number, spelled, key_name, stem, likelihood)
    WHERE stem <> '' GROUP BY 1, 2, 3, 4
$$;

-- For each name, by its place, the job's keys that it points to, or one NULL if it points to another
-- table. The longest match wins, and then a table in the name's own schema. likelihood is
--   3 or 2  for a name that is marked as a key, such as post_id
--   1       for one without a mark that is all a table's name (post), or that runs together (basejobid)
--   0       for any other, such as max_post
CREATE FUNCTION _snowflake.named_keys(keys _snowflake.key[], names text[], schemas oid[])
RETURNS TABLE (place int, key_number int, likelihood int, is_marked boolean, is_whole boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH stem AS MATERIALIZED (
        SELECT * FROM _snowflake.table_stems(keys)
    ), name AS MATERIALIZED (
        SELECT n.place::int, n.schema, e.ending COLLATE "C" AS stem, e.is_whole, e.is_word, base <> spelled AS is_marked
        FROM unnest(names, schemas) WITH ORDINALITY n(name, schema, place), _snowflake.snake_case(n.name) spelled,
             _snowflake.unmarked(spelled) base, LATERAL (
                 SELECT *, true FROM _snowflake.endings(base)
                 UNION ALL
                 SELECT substr(base, start), false, false FROM generate_series(3, length(base) - 2) start
                 WHERE base <> spelled AND strpos(spelled, '_') = 0) e(ending, is_whole, is_word)
    ), near AS MATERIALIZED (
        SELECT name.*, s.key_number, s.likelihood FROM name JOIN stem s USING (schema, stem)
    ), match AS (
        SELECT *, true AS is_near FROM near
        UNION ALL
        SELECT n.*, s.key_number, s.likelihood, false
        FROM (SELECT * FROM name EXCEPT SELECT place, schema, stem, is_whole, is_word, is_marked FROM near) n
        JOIN (SELECT DISTINCT stem, key_number, likelihood FROM stem) s USING (stem)
        WHERE n.is_marked
    )
    SELECT DISTINCT place, key_number,
           CASE WHEN is_marked AND is_word THEN least(likelihood, 3)
                WHEN is_marked OR is_whole AND likelihood <> 2 OR stem = 'by' THEN 1 ELSE 0 END, is_marked, is_whole
    FROM (SELECT *, rank() OVER (PARTITION BY place ORDER BY length(stem) DESC, is_near DESC, likelihood DESC)
          FROM match WHERE is_word OR likelihood = 4) ranked
    WHERE rank = 1
$$;

-- As in "a, b, c and 4 more".
CREATE FUNCTION _snowflake.name_list(names text[]) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN array_to_string(names[:3], ', ')
       || CASE WHEN cardinality(names) > 3 THEN ' and ' || (cardinality(names) - 3)::text || ' more' ELSE '' END;
-- Turns the uses of keys into blockers and warnings, one for each object and code.

-- An entry of "also", as an SQL literal.
CREATE FUNCTION _snowflake.also_literal(rel regclass, col name, parent regclass, names_parent boolean, condition text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN quote_literal(concat(_snowflake.column_name(rel, col),
                                CASE WHEN names_parent OR condition IS NOT NULL THEN ' -> ' || parent::text END,
                                ' when ' || condition));
END
$$;

-- What to do about a column outside the family that meets the key k.
CREATE FUNCTION _snowflake.column_remedy(k _snowflake.key, has_other_keys boolean, rel regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN format('make %s bigint', _snowflake.column_name(rel, col))
        WHEN parent IS NOT NULL
        THEN format('%s holds the key of %s, so migrate both in one call: %s(ARRAY[%L, %L]::regclass[])',
                    _snowflake.column_name(rel, col), parent, _snowflake.public_name('snowflake_migrate_all'),
                    k.tbl, parent)
        ELSE format('%s has no foreign key; if it holds %s, pass also => ARRAY[%s]', _snowflake.column_name(rel, col),
                    _snowflake.column_name(k.tbl, k.col),
                    _snowflake.also_literal(rel, col, k.tbl, has_other_keys, CASE WHEN k.change = 'renumber'
                        THEN quote_ident(_snowflake.type_column(rel, col)) || ' = <its type>' END))
        END
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, LATERAL (
        SELECT min(CASE WHEN x.contype = 'f' THEN x.confrelid ELSE x.conrelid END)::regclass FROM pg_constraint x
        WHERE x.conrelid = c.oid AND x.conkey = ARRAY[a.attnum]
          AND (x.contype = 'f' OR x.contype = 'p' AND (a.atthasdef OR a.attidentity <> ''))) p(parent)
    WHERE c.oid = rel AND a.attname = col
$$;

-- What is wrong with a use of the key k, and the change to make.
CREATE FUNCTION _snowflake.use_fault(u _snowflake.key_use, k _snowflake.key, has_other_keys boolean,
                                     OUT fault text, OUT remedy text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := _snowflake.column_name(k.tbl, k.col);
    col name := (SELECT a.attname FROM pg_attribute a WHERE (a.attrelid, a.attnum) = (u.target, u.attnum));
BEGIN
    fault := CASE u.kind
        WHEN 'narrow column' THEN format('it writes %s into %s, which is %s and cannot hold a new ID', key,
                                         _snowflake.column_name(u.target, col), u.type_name)
        WHEN 'narrow variable' THEN format('%s is %s, and cannot hold a new ID of %s', u.variable, u.type_name, key)
        WHEN 'narrow cast' THEN format('it casts %s to %s, which cannot hold a new ID', key, u.type_name)
        WHEN 'product' THEN format('it multiplies %s, which overflows bigint with a new ID', key)
        WHEN 'key assigned' THEN format('it assigns %s itself, so new rows would not get generated IDs', key)
        WHEN 'constant' THEN format('it compares %s with a constant or setting, and will see new IDs instead', key)
        WHEN 'sequence' THEN format('it names sequence %s, which will no longer give %s', u.target::regclass, key)
        WHEN 'lastval' THEN format('it calls lastval(), which will not give the new ID of %s', key)
        WHEN 'row copied' THEN format('it copies a row of %s by position, and that table gains a column, %I',
                                      u.target::regclass, k.keep_old_as)
        WHEN 'unread' THEN format('it may use %s, and cannot be checked (%s)', key, u.detail)
        ELSE format('it does not work once %s is %s (%s)', key, k.new_id_type, u.detail) END;
    remedy := CASE
        WHEN col IS NOT NULL THEN _snowflake.column_remedy(k, has_other_keys, u.target, col)
        WHEN u.variable IS NOT NULL THEN format('make %s bigint', u.variable)
                                         || CASE WHEN right(u.type_name, 2) = '[]' THEN '[]' ELSE '' END
        WHEN u.kind = 'no function' THEN format('give %s a bigint argument', u.target::regprocedure)
        WHEN u.kind = 'narrow cast' THEN 'cast it to bigint'
        WHEN u.kind = 'product' THEN 'cast it to numeric first'
        WHEN u.kind = 'key assigned'
        THEN format('remove the assignment, or assign %s()', _snowflake.public_name('snowflake_nextval'))
        WHEN u.kind = 'constant' THEN 'change the constant to match'
        WHEN u.kind IN ('sequence', 'lastval')
        THEN 'use INSERT ... RETURNING, snowflake_nextval() or snowflake_lastval()'
        WHEN u.kind = 'row copied' THEN 'list the columns'
        WHEN u.kind = 'unread' THEN 'see that it keeps the key in bigint'
        ELSE 'change it, or drop it and create it again afterwards' END;
END
$$;

-- The sequences that feed only a key.
CREATE FUNCTION _snowflake.own_sequences(keys _snowflake.key[])
RETURNS TABLE (seq regclass, number int, is_kept boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT s.seq, k.number, k.change = 'renumber' AND NOT s.is_identity
    FROM unnest(keys) k, _snowflake.key_sequences(k.tbl, k.col) s WHERE NOT s.is_shared
$$;

-- The uses that matter, each with every key that it concerns. Some kinds name a sequence or a table
-- in place of a key.
CREATE FUNCTION _snowflake.faulty_uses(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS TABLE (u _snowflake.key_use, k _snowflake.key)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH key AS MATERIALIZED (
        SELECT k, k.number, k.change, c.relnamespace, _snowflake.word_of(c.relname) AS word
        FROM unnest((m.job).keys) k JOIN pg_class c ON c.oid = k.tbl
    ), use AS MATERIALIZED (
        SELECT u, u.* FROM unnest(uses) u WHERE u.kind NOT IN ('reference', 'call', 'row written')
    ), own AS (
        SELECT f.rel, f.key_number FROM unnest(m.family) f WHERE f.is_key
    ), unread AS (
        SELECT use.u, p.pronamespace, word COLLATE "C"
        FROM use JOIN pg_proc p ON p.oid = use.objid, unnest(_snowflake.words(coalesce(use.statement, p.prosrc))) word
        WHERE use.kind = 'unread' AND use.sources = '{}'
    ), sequence AS (
        SELECT * FROM _snowflake.own_sequences((m.job).keys) WHERE EXISTS (SELECT FROM use WHERE kind = 'sequence')
    ), blamed(u, number) AS (
        SELECT u, unnest(sources) FROM use WHERE kind <> 'sequence'
        UNION
        SELECT ROW(kind, classid, objid, trigger_id, statement, line, sources, is_certain, detail, s.seq, attnum,
                   destination, variable, type_name)::_snowflake.key_use, s.number
        FROM use, unnest(sources) source JOIN sequence s ON s.number = source WHERE kind = 'sequence'
        UNION
        SELECT u, s.number FROM use JOIN sequence s ON s.seq = use.target
        WHERE kind = 'sequence' AND (statement IS NOT NULL OR s.is_kept)  -- else the catalog shows the use
        UNION
        SELECT u, number FROM use JOIN own ON own.rel = use.target JOIN key ON key.number = own.key_number
        WHERE kind = 'row copied' AND key.change = 'renumber' AND statement IS NOT NULL
          AND (destination, number) NOT IN (SELECT o.rel::oid, o.key_number FROM own o) IS NOT FALSE
        UNION
        SELECT u, min(number) FROM use JOIN pg_proc p ON p.oid = use.objid JOIN key ON key.relnamespace = p.pronamespace
        WHERE kind = 'lastval' AND target IS NULL AND (key.k).kind = 'integer' GROUP BY u
        UNION
        -- A name means the table beside the routine, if there is one.
        SELECT u, number FROM unread JOIN key USING (word)
        WHERE key.relnamespace = unread.pronamespace
           OR (unread.pronamespace, word) NOT IN (SELECT c.relnamespace, _snowflake.word_of(c.relname) FROM pg_class c)
    )
    SELECT u, k FROM blamed JOIN key USING (number)
    WHERE CASE WHEN (u).kind IN ('type error', 'no function') THEN true
               WHEN (u).kind = 'constant' THEN key.change = 'renumber' AND (u).classid <> 'pg_constraint'::regclass
               ELSE key.change <> 'restore' END
$$;

-- The code of the blocker that a use is; NULL if it is only a warning.
CREATE FUNCTION _snowflake.blocker_code(u _snowflake.key_use, k _snowflake.key, activates boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN u.kind IN ('type error', 'no function') AND u.statement IS NULL THEN 'dependant_breaks'
        WHEN NOT u.is_certain OR k.change = 'restore' OR u.classid = 'pg_proc'::regclass AND NOT is_fired THEN NULL
        WHEN u.kind IN ('type error', 'no function', 'row copied') THEN 'trigger_fails'
        WHEN k.change = 'widen' AND (k.generates OR NOT activates) THEN NULL  -- this call brings no larger values
        WHEN u.kind = 'narrow column' THEN 'write_overflows'
        WHEN u.kind = 'key assigned' THEN 'trigger_assigns_key'
        WHEN is_fired AND (u.kind IN ('narrow variable', 'narrow cast') OR u.kind = 'sequence' AND k.change = 'widen')
        THEN 'trigger_fails'
        WHEN u.kind = 'narrow cast' THEN 'cast_overflows' END
    FROM (SELECT EXISTS (SELECT FROM pg_trigger t WHERE t.oid = u.trigger_id AND t.tgenabled IN ('O', 'A'))) t(is_fired)
$$;

CREATE FUNCTION _snowflake.warning_code(u _snowflake.key_use) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE u.kind
        WHEN 'type error' THEN 'statement_breaks' WHEN 'no function' THEN 'statement_breaks'
        WHEN 'narrow column' THEN 'narrow_column' WHEN 'narrow variable' THEN 'narrow_variable'
        WHEN 'narrow cast' THEN 'narrow_cast' WHEN 'product' THEN 'key_multiplied'
        WHEN 'key assigned' THEN 'key_assigned' WHEN 'constant' THEN 'key_compared'
        WHEN 'sequence' THEN 'sequence_named' WHEN 'lastval' THEN 'lastval'
        WHEN 'row copied' THEN 'row_copied' WHEN 'unread' THEN 'unread_code' END
$$;

-- A blocker in a trigger's function is the trigger's. A fault is told once, with its first
-- statement, and not as a warning too.
CREATE FUNCTION _snowflake.use_findings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH judged AS (
        SELECT u, (k).number, blocker, coalesce(blocker, _snowflake.warning_code(u)) AS code,
               CASE WHEN blocker <> 'dependant_breaks' THEN (u).trigger_id END AS trigger_id,
               count(blocker) OVER (PARTITION BY (u).objid, (u).kind, (u).statement, (u).variable, (u).target)
                   AS blockers, k
        FROM _snowflake.faulty_uses(m, uses), _snowflake.blocker_code(u, k, (m.job).activate) blocker
    ), fault AS (
        SELECT code, blocker, trigger_id, (u).classid, (u).objid, array_agg(DISTINCT number) AS numbers,
               (array_agg(u ORDER BY (u).line, number, (u).statement))[1] AS u,
               (array_agg(k ORDER BY (u).line, number, (u).statement))[1] AS k
        FROM judged WHERE blocker IS NOT NULL OR blockers = 0
        GROUP BY code, blocker, trigger_id, (u).classid, (u).objid, (u).kind, (u).variable, (u).target, (u).attnum
    )
    SELECT CASE WHEN blocker IS NULL THEN 'warning' ELSE 'blocker' END, code,
           coalesce(pg_describe_object('pg_trigger'::regclass, trigger_id, 0), pg_describe_object(classid, objid, 0)),
           string_agg(concat(CASE WHEN trigger_id IS NOT NULL THEN format('in function %s, ', objid::regprocedure) END,
                             said.fault, ' (' || nullif(concat_ws(': ', 'line ' || (u).line,
                                                                  _snowflake.excerpt((u).statement)), '') || ')',
                             '; ', said.remedy), E'.\nAlso, ' ORDER BY (u).line, said.fault),
           string_agg(DISTINCT CASE WHEN (u).kind = 'narrow column' AND (k).change = 'widen' THEN (
               SELECT format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', a.attrelid::regclass, a.attname,
                             CASE t.typcategory WHEN 'N' THEN 'bigint' WHEN 'S' THEN 'text' END)
               FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
               WHERE (a.attrelid, a.attnum) = ((u).target, (u).attnum) AND t.typcategory IN ('N', 'S')) END, E';\n'),
           ARRAY(SELECT DISTINCT unnest(n::int[]) FROM unnest(array_agg(numbers::text)) n ORDER BY 1)
    FROM fault, _snowflake.use_fault(u, k, cardinality((m.job).keys) > 1) said
    GROUP BY blocker, code, 3 ORDER BY 3, code
$$;

-- The routines that call one with such a warning, directly or not, and have none of their own.
CREATE FUNCTION _snowflake.caller_warnings(uses _snowflake.key_use[], found _snowflake.finding[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE call AS MATERIALIZED (
        SELECT DISTINCT pg_describe_object(u.classid, u.objid, 0) AS caller,
               pg_describe_object('pg_proc'::regclass, u.target, 0) AS callee, u.statement
        FROM unnest(uses) u WHERE u.kind = 'call'
    ), warned AS (
        SELECT f.object, f.key_numbers FROM unnest(found) f WHERE f.code IN ('narrow_variable', 'statement_breaks')
    ), reached(object, cause, statement, key_numbers) AS (
        SELECT caller, callee, statement, key_numbers FROM warned JOIN call ON callee = object
        UNION
        SELECT caller, cause, call.statement, key_numbers FROM reached JOIN call ON callee = object
    )
    SELECT DISTINCT ON (object) 'warning', 'caller', object,
           concat('it relies on ', cause, ', which must change', ' (' || _snowflake.excerpt(statement) || ')',
                  '; see that it passes and keeps the key as bigint'), NULL, key_numbers
    FROM reached WHERE object NOT IN (SELECT f.object FROM unnest(found) f) ORDER BY object, cause, statement
$$;
-- Finds the check constraints that new IDs violate.

-- Whether a check is false when one column has this value, whatever the others hold.
CREATE FUNCTION _snowflake.check_refuses(check_id oid, attnum smallint, type_id oid, value text) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_check_refuses' LANGUAGE c STABLE STRICT;

-- Tries each check on the family with a few IDs of today. Where old keys stay, two kinds only warn:
-- a child table's own, and a reference's that refuses small numbers too, as status_id IN (1, 2) does.
CREATE FUNCTION _snowflake.check_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT CASE WHEN is_certain THEN 'blocker' ELSE 'warning' END,
           CASE WHEN is_certain THEN 'check_fails' ELSE 'check_limits_key' END,
           pg_describe_object('pg_constraint'::regclass, x.oid, 0),
           format('it refuses new IDs in %s, such as %s: %s; drop it, or change it to allow them',
                  min(_snowflake.column_name(f.rel, f.col)), min(refused),
                  _snowflake.excerpt(pg_get_constraintdef(x.oid))),
           format('ALTER TABLE %s DROP CONSTRAINT %I', f.rel, x.conname), array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
    JOIN pg_constraint x ON x.conrelid = f.rel AND x.contype = 'c' AND f.attnum = ANY (x.conkey) AND x.coninhcount = 0,
    LATERAL (SELECT min(id) FROM _snowflake.layout_info(k.layout) i, generate_series(0, 3) n, LATERAL (
                 SELECT _snowflake.min_id(greatest(i.epoch, least(now(), i.last_instant)), k.layout) + n) ids(id)
             WHERE _snowflake.check_refuses(x.oid, f.attnum, _snowflake.base_of(f.new_type_id),
                                            CASE WHEN f.is_array THEN ARRAY[id]::text ELSE id::text END)) r(refused),
    LATERAL (SELECT k.change = 'renumber' OR (m.job).activate AND NOT k.generates AND f.is_root AND (
                 f.is_key OR f.is_array
                 OR NOT _snowflake.check_refuses(x.oid, f.attnum, 'int8'::regtype, '99'))) c(is_certain)
    WHERE refused IS NOT NULL AND k.change <> 'restore'
    GROUP BY x.oid, x.conname, f.rel, is_certain ORDER BY 3
$$;
-- A few of a column's values, and whether a key has them. No table is read beyond its first rows,
-- or searched without an index.

-- The text[] that a query of rel gives, run as rel's owner with `arguments` as $1. NULL if the
-- caller does not own rel, if it is locked, or if the query fails.
CREATE FUNCTION _snowflake.peek(rel regclass, query text, arguments text[]) RETURNS text[]
    AS 'MODULE_PATHNAME_migrate', 'snowflake_peek' LANGUAGE c STABLE STRICT SET row_security = off SET jit = off;

-- From the first rows, and from the statistics, which cover all of the table.
CREATE FUNCTION _snowflake.sample(rel regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    c pg_class := (SELECT c FROM pg_class c WHERE c.oid = rel);
BEGIN
    IF c.relkind = 'f' OR c.relhassubclass AND EXISTS (
           SELECT FROM _snowflake.table_tree(rel) part JOIN pg_foreign_table f ON f.ftrelid = part) THEN
        RETURN NULL;
    END IF;
    RETURN _snowflake.peek(rel, format(
               'SELECT ARRAY(SELECT DISTINCT v::text COLLATE "C" FROM (SELECT %I FROM %s LIMIT 1000) head(v)'
               ' WHERE pg_column_size(v) < 10000 LIMIT 30)', col, rel), '{}')
        || CASE WHEN c.reltuples > 1000 THEN ARRAY(
               SELECT v FROM pg_stats s JOIN pg_namespace n ON n.nspname = s.schemaname,
                    unnest((s.most_common_vals::text::text[])[:20] || s.histogram_bounds::text::text[])
                        WITH ORDINALITY u(v, place)
               WHERE (n.oid, s.tablename, s.attname) = (c.relnamespace, c.relname, col)
                 AND (place <= 20 OR place % 10 = 0) AND _snowflake.element_type(
                     (SELECT a.atttypid FROM pg_attribute a WHERE (a.attrelid, a.attname) = (rel, col)))
                     = _snowflake.base_type(rel, col) LIMIT 40) END;
END
$$;

-- The parts of some values that could be keys, as in the array {1,2} or the text 'gid://shop/Post/7'.
-- Zero and negative numbers stand for no row.
CREATE FUNCTION _snowflake.key_like_parts(sample text[]) RETURNS TABLE (part text, kind text)
LANGUAGE sql IMMUTABLE STRICT ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT part,
           CASE WHEN part ~ '^([0-9]{1,18}|[1-8][0-9]{18})$' THEN 'integer'
                WHEN part ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' THEN 'uuid' ELSE 'text' END
    FROM unnest(sample) value, unnest((regexp_split_to_array(value COLLATE "C", '[^[:alnum:]_-]+'))[:10] ||
                                      CASE WHEN value !~ '^[{[]' THEN left(value, 200) END) part
    WHERE part !~ '^(-[0-9]+|0*|NULL)$' LIMIT 100
$$;

-- The fields of some JSON documents, at any depth, each with a sample of its values.
CREATE FUNCTION _snowflake.json_fields(documents text[]) RETURNS TABLE (field text, sample text[], is_array boolean)
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.key, (array_agg(DISTINCT member.value #>> '{}'))[:30], bool_or(jsonb_typeof(member.value) = 'array')
    FROM unnest(documents) document,
         jsonb_path_query(jsonb_build_object('', document::jsonb), 'strict $.** ? (@.type() == "object")') object,
         jsonb_each(object) member
    WHERE jsonb_typeof(member.value) IN ('number', 'string')
       OR jsonb_typeof(member.value) = 'array' AND jsonb_typeof(member.value->0) IN ('number', 'string')
    GROUP BY member.key ORDER BY count(*) DESC, member.key LIMIT 200;
EXCEPTION WHEN data_exception THEN  -- json takes some text that jsonb does not
    RETURN;
END
$$;

-- Those of `parts` that are values of the key. NULL if that cannot be told cheaply, or it has none.
CREATE FUNCTION _snowflake.present_keys(k _snowflake.key, parts text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
BEGIN
    IF k.was_renumbered OR NOT EXISTS (
           SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
           WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indisunique AND i.indisvalid AND i.indpred IS NULL) THEN
        RETURN NULL;
    END IF;
    RETURN _snowflake.peek(k.tbl, format(
        'SELECT ARRAY(SELECT part FROM unnest($1) part'
        ' WHERE (SELECT true FROM %1$s t WHERE t.%2$I = part::%3$s LIMIT 1))'
        ' WHERE EXISTS (SELECT FROM %1$s)', k.tbl, k.col,
        CASE _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))
            WHEN 'integer' THEN 'bigint' ELSE format_type(_snowflake.base_type(k.tbl, k.col), -1) END), parts);
END
$$;
-- Finds the columns that are likely to hold a key, and are not in its family. Names and the code that
-- uses a column make it a suspect; its values then clear it or count against it.

-- A column, or a field of the JSON in one.
CREATE TYPE _snowflake.suspect AS (
    rel       regclass,
    col       name,
    field     text,
    schema    oid,
    class     text,     -- as type_class() gives it, or 'json'
    is_array  boolean,
    is_narrow boolean,
    type_col  name,     -- if it looks polymorphic
    sample    text[]    -- of a field; a column is sampled only if it is suspected
);

-- likelihood: 4 if code treats it as the key, 3 to 1 by its name, and 0 if only its values can tell.
CREATE TYPE _snowflake.suspicion AS (place int, key_number int, likelihood int, type_value text);

CREATE FUNCTION _snowflake.fits_id(type_id oid, typmod int) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_fits_id' LANGUAGE c STABLE STRICT PARALLEL SAFE;

-- The kind of part, as key_like_parts() gives it, that a key's values are.
CREATE FUNCTION _snowflake.part_kind(key_kind text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN CASE key_kind WHEN 'digits' THEN 'integer' ELSE key_kind END;

-- Whether it would do harm for such a column to hold the key.
CREATE FUNCTION _snowflake.harms(key_kind text, change text, class text, is_narrow boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (class IN ('text', 'json') OR class = key_kind
        OR class IN ('integer', 'numeric') AND key_kind IN ('integer', 'digits'))
       AND (change = 'renumber' OR change = 'widen' AND (is_narrow OR key_kind = 'digits' AND class = 'text'));

-- The columns that no constraint or default accounts for.
CREATE FUNCTION _snowflake.suspects(m _snowflake.migration) RETURNS _snowflake.suspect[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH accounted(rel, attnum) AS (
        SELECT f.rel::oid, f.attnum FROM unnest(m.family) f WHERE f.when_value IS NULL
        UNION SELECT x.conrelid, unnest(x.conkey) FROM pg_constraint x WHERE x.contype = 'f'
        UNION SELECT x.conrelid, a.attnum
              FROM pg_constraint x JOIN pg_attribute a ON a.attrelid = x.conrelid AND x.conkey = ARRAY[a.attnum]
              WHERE x.contype = 'p' AND (a.atthasdef OR a.attidentity <> '')
    ), attribute AS MATERIALIZED (
        SELECT a.attrelid, a.attname, a.atttypid, a.atttypmod, c.relnamespace
        FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND a.attinhcount = 0
          AND a.attgenerated = '' AND c.relnamespace <> '_snowflake'::regnamespace
          AND NOT starts_with(c.relname, '_snowflake') AND NOT starts_with(a.attname, '_snowflake')
          AND c.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_class'::regclass, 'e'))
          AND NOT EXISTS (SELECT FROM accounted x WHERE (x.rel, x.attnum) = (a.attrelid, a.attnum))
    ), type AS MATERIALIZED (
        SELECT t.*, class, element <> _snowflake.base_of(atttypid) AS is_array, is_narrow
        FROM (SELECT DISTINCT atttypid, atttypmod FROM attribute) t, _snowflake.element_type(atttypid) element,
             LATERAL (SELECT CASE WHEN element IN ('json'::regtype, 'jsonb'::regtype) THEN 'json'
                                  ELSE _snowflake.type_class(element) END,
                             NOT _snowflake.fits_id(atttypid, atttypmod)) facts(class, is_narrow)
        WHERE EXISTS (SELECT FROM (SELECT DISTINCT k.kind, k.change FROM unnest((m.job).keys) k) k
                      WHERE _snowflake.harms(k.kind, k.change, class, is_narrow))
    )
    SELECT ARRAY(
        SELECT ROW(attrelid, attname, NULL, relnamespace, class, is_array, is_narrow,
                   _snowflake.type_column(attrelid, attname), NULL)::_snowflake.suspect
        FROM attribute JOIN type USING (atttypid, atttypmod) WHERE class <> 'json'
        UNION ALL
        SELECT ROW(attrelid, attname, f.field, relnamespace, class, f.is_array, false, NULL,
                   f.sample)::_snowflake.suspect
        FROM (SELECT * FROM attribute JOIN type USING (atttypid, atttypmod) WHERE class = 'json' OFFSET 0) a,
             _snowflake.json_fields(_snowflake.sample(attrelid, attname)) f)
$$;

-- Suspicions from a column's name. A NULL key stands for a table outside the job. A plural with no
-- mark of a key is a count, unless it is an array; and orders.order_no is no reference to orders.
CREATE FUNCTION _snowflake.named_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.*, s.ordinality::int AS place, _snowflake.snake_case(coalesce(s.field, s.col)) AS spelled
        FROM unnest(suspects) WITH ORDINALITY s
    )
    SELECT place, n.key_number,
           CASE WHEN n.is_marked OR s.is_array OR s.class NOT IN ('text', 'json') THEN n.likelihood ELSE 0 END, NULL
    FROM _snowflake.named_keys(keys, ARRAY(SELECT spelled FROM s ORDER BY place),
                               ARRAY(SELECT schema FROM s ORDER BY place)) n
    JOIN s USING (place) LEFT JOIN unnest(keys) k ON k.number = n.key_number
    WHERE (n.is_marked OR s.is_array OR right(s.spelled, 1) <> 's' OR right(s.spelled, 2) IN ('ss', 'us'))
      AND (s.rel = k.tbl AND s.field IS NULL AND (n.is_whole OR NOT n.is_marked)) IS NOT TRUE
    UNION ALL
    SELECT place, k.number, 3, NULL FROM s JOIN unnest(keys) k ON k.tbl = s.rel
    WHERE _snowflake.unmarked(s.spelled) = 'parent' AND s.type_col IS NULL AND s.field IS NULL
$$;

-- Suspicions of polymorphic columns. Where the values of the type column name tables, they say which
-- keys. Otherwise, or if the table is too large to have seen them all, it may hold any key nearby.
CREATE FUNCTION _snowflake.polymorphic_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.schema, s.rel, _snowflake.sample(s.rel, s.type_col) AS types,
               _snowflake.peek(s.rel, format('SELECT ''{}''::text[] FROM ONLY %s OFFSET 1000', s.rel), '{}') IS NOT NULL
               OR c.relhassubclass AS is_large
        FROM unnest(suspects) WITH ORDINALITY s JOIN pg_class c ON c.oid = s.rel
        WHERE s.type_col IS NOT NULL AND c.relkind <> 'f'
    ), value AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS n, s.place, s.schema, v FROM s, unnest(s.types) v
    ), named AS MATERIALIZED (
        SELECT value.place, n.key_number, value.v
        FROM _snowflake.named_keys(
                 keys, (SELECT array_agg(translate(v, E':\\.', '___') || '_id' ORDER BY n) FROM value),
                 ARRAY(SELECT schema FROM value ORDER BY n)) n
        JOIN value ON value.n = n.place WHERE n.likelihood > 1
    ), key AS MATERIALIZED (
        SELECT k.number, c.relnamespace, c.relname,
               row_number() OVER (PARTITION BY c.relnamespace ORDER BY k.number) AS nth
        FROM unnest(keys) k JOIN pg_class c ON c.oid = k.tbl
    ), near(schema, number) AS (  -- a schema with no keys takes those that it has no namesake of
        SELECT relnamespace, number FROM key WHERE nth <= 200
        UNION ALL
        SELECT far.schema, key.number
        FROM (SELECT schema FROM s EXCEPT SELECT relnamespace FROM key) far, (TABLE key ORDER BY number LIMIT 20) key
        WHERE NOT EXISTS (SELECT FROM pg_class c WHERE (c.relname, c.relnamespace) = (key.relname, far.schema))
    )
    SELECT place, key_number, 3, v FROM named WHERE key_number IS NOT NULL
    UNION ALL
    SELECT s.place, near.number, 1, NULL FROM s JOIN near USING (schema)
    WHERE s.place NOT IN (SELECT place FROM named)
       OR s.is_large AND s.place NOT IN (SELECT place FROM named WHERE key_number IS NOT NULL)
$$;

-- Suspicions that only values can raise: of arrays and of unclaimed names that end in id for an
-- integer key, and of anything for other keys, whose values match by no chance. Each is tried
-- against the keys of its schema, unless that makes too many pairs.
CREATE FUNCTION _snowflake.blind_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[], claimed int[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH key AS MATERIALIZED (
        SELECT k.number, c.relnamespace AS schema, _snowflake.part_kind(k.kind) AS kind,
               count(*) OVER (PARTITION BY c.relnamespace, _snowflake.part_kind(k.kind)) AS keys_of_kind
        FROM unnest(keys) k JOIN pg_class c ON c.oid = k.tbl
    ), s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, schema, kind, s.is_array, s.rel, s.col, s.sample, kinds.keys_of_kind
        FROM unnest(suspects) WITH ORDINALITY s
        JOIN (SELECT DISTINCT schema, kind, keys_of_kind FROM key) kinds USING (schema)
        WHERE CASE WHEN kind = 'integer'
                   THEN s.ordinality NOT IN (SELECT unnest(claimed))
                        AND (s.is_array OR _snowflake.snake_case(coalesce(s.field, s.col)) ~ '..ids?$')
                   ELSE s.class IN ('text', 'json', kind) END
    ), tried AS (
        SELECT *, row_number() OVER (PARTITION BY schema, kind ORDER BY NOT is_array, place) FROM s
        WHERE EXISTS (SELECT FROM _snowflake.key_like_parts(coalesce(s.sample, _snowflake.sample(s.rel, s.col))) p
                      WHERE p.kind = s.kind)
    )
    SELECT tried.place, key.number, 0, NULL
    FROM (SELECT * FROM tried WHERE row_number * keys_of_kind <= 5000 OFFSET 0) tried JOIN key USING (schema, kind)
$$;

CREATE FUNCTION _snowflake.suspicions(m _snowflake.migration, suspects _snowflake.suspect[], uses _snowflake.key_use[])
RETURNS _snowflake.suspicion[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.rel, s.col, s.class, s.is_narrow, s.type_col
        FROM unnest(suspects) WITH ORDINALITY s
    ), named AS MATERIALIZED (
        SELECT * FROM _snowflake.named_suspicions((m.job).keys, suspects)
    ), raised AS (
        SELECT * FROM named
        UNION ALL
        SELECT p.* FROM _snowflake.polymorphic_suspicions((m.job).keys, suspects) p
        WHERE p.likelihood = 3 OR p.place NOT IN (SELECT place FROM named WHERE likelihood = 3)
        UNION ALL
        SELECT * FROM _snowflake.blind_suspicions((m.job).keys, suspects, ARRAY(
            SELECT place FROM named UNION SELECT place FROM s WHERE type_col IS NOT NULL))
        UNION ALL
        SELECT s.place, unnest(u.sources), 4, NULL
        FROM unnest(uses) u JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.target, u.attnum)
        JOIN s ON (s.rel, s.col) = (a.attrelid, a.attname) WHERE u.kind = 'reference'
    )
    SELECT ARRAY(
        SELECT ROW(place, key_number, max(likelihood), min(type_value))::_snowflake.suspicion
        FROM raised JOIN s USING (place) JOIN unnest((m.job).keys) k ON k.number = key_number
        WHERE _snowflake.harms(k.kind, k.change, s.class, s.is_narrow)
          AND (s.rel, s.col, key_number) NOT IN (SELECT f.rel, f.col, f.key_number FROM unnest(m.family) f)
          AND (s.type_col IS NULL OR k.change = 'renumber'
               OR (s.rel, s.col) NOT IN (SELECT c.rel, c.col FROM unnest(m.changes) c))
        GROUP BY place, key_number)
$$;

-- The suspicions that the values do not clear, with how many were tried and how many are keys; both
-- are NULL if they cannot tell. Small integers match by chance, so a weak suspicion needs most to.
CREATE FUNCTION _snowflake.upheld(keys _snowflake.key[], suspects _snowflake.suspect[], raised _snowflake.suspicion[])
RETURNS TABLE (place int, key_number int, likelihood int, type_value text, tried bigint, matched bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.is_array, s.type_col, s.class,
               coalesce(s.sample, _snowflake.sample(s.rel, s.col)) AS sample
        FROM unnest(suspects) WITH ORDINALITY s WHERE s.ordinality IN (SELECT r.place FROM unnest(raised) r)
    ), part AS MATERIALIZED (
        SELECT s.place, p.* FROM s, _snowflake.key_like_parts(s.sample) p
    ), key AS MATERIALIZED (
        SELECT k, k.number AS key_number, _snowflake.part_kind(k.kind) AS kind FROM unnest(keys) k
    ), trial AS MATERIALIZED (
        SELECT place, key_number, part.part, part.kind = key.kind OR key.kind = 'text' AS is_of_kind
        FROM unnest(raised) r JOIN part USING (place) JOIN key USING (key_number)
    ), answer AS MATERIALIZED (
        SELECT key_number, _snowflake.present_keys(key.k, asked.parts) AS present
        FROM (SELECT key_number, coalesce(array_agg(DISTINCT part) FILTER (WHERE is_of_kind), '{}') AS parts
              FROM trial GROUP BY key_number) asked JOIN key USING (key_number)
    ), score AS (
        SELECT place, key_number, count(*) FILTER (WHERE is_of_kind) AS tried, count(found.part) AS matched
        FROM trial
        LEFT JOIN (SELECT key_number, unnest(present) FROM answer) found(key_number, part) USING (key_number, part)
        WHERE key_number IN (SELECT key_number FROM answer WHERE present IS NOT NULL)
        GROUP BY place, key_number
    )
    SELECT place, key_number, r.likelihood, r.type_value, tried, matched
    FROM unnest(raised) r JOIN s USING (place) JOIN key USING (key_number) LEFT JOIN score USING (place, key_number)
    WHERE CASE WHEN r.likelihood = 4 OR r.type_value IS NOT NULL THEN true
               WHEN matched IS NULL THEN r.likelihood > 0
               WHEN key.kind <> 'integer' OR r.likelihood >= 2 OR s.type_col IS NOT NULL THEN matched > 0
               WHEN r.likelihood = 1 THEN matched > 0 AND matched >= tried * 0.5
               ELSE matched >= tried * 0.9 AND matched >= CASE WHEN s.is_array THEN 1 ELSE 5 END END
$$;
-- Warns of the columns and arguments that are likely to hold a key.

-- A suspect column with the key that it most likely holds. The other fields cover all its likely keys.
CREATE TYPE _snowflake.likely_reference AS (
    suspect     _snowflake.suspect,
    key         _snowflake.key,
    type_value  text,
    weight      numeric,
    is_guess    boolean,  -- small integers that match, under a name that says nothing
    evidence    text,
    key_numbers int[],
    tables      text,
    fields      text
);

CREATE FUNCTION _snowflake.likely_references(
    keys _snowflake.key[], suspects _snowflake.suspect[], raised _snowflake.suspicion[])
RETURNS SETOF _snowflake.likely_reference
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH suspect AS MATERIALIZED (
        SELECT s, s.rel, s.col, row_number() OVER ()::int AS place FROM unnest(suspects) s
    ), ranked AS (
        SELECT u.*, s.s, s.rel, s.col, k, weight, row_number() OVER best, max(weight) OVER best AS top
        FROM _snowflake.upheld(keys, suspects, raised) u JOIN suspect s USING (place)
        JOIN unnest(keys) k ON k.number = u.key_number,
        LATERAL (SELECT u.likelihood + CASE WHEN k.kind IN ('uuid', 'text') AND matched > 0 THEN 4
                                            ELSE coalesce(matched::numeric / nullif(tried, 0), 0) END) w(weight)
        WINDOW best AS (PARTITION BY s.rel, s.col ORDER BY weight DESC, key_number, place)
    ), close AS (
        SELECT rel, col, array_agg(DISTINCT key_number) AS numbers,
               _snowflake.name_list(array_agg(DISTINCT (k).tbl::text)) AS tables,
               _snowflake.name_list(array_agg(DISTINCT quote_literal((s).field))) AS fields
        FROM ranked WHERE weight > top - 1 OR (s).class = 'json' GROUP BY rel, col
    )
    SELECT s, k, type_value, weight, likelihood = 0 AND weight <= 1,
           CASE WHEN matched > 0 THEN format(' (%s of %s sampled values match)', matched, tried) END,
           numbers, tables, fields
    FROM ranked JOIN close USING (rel, col) WHERE row_number = 1
$$;

-- One warning for some columns that are likely to hold the same key.
CREATE FUNCTION _snowflake.reference_warning(alike _snowflake.likely_reference[], has_other_keys boolean)
RETURNS _snowflake.finding LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r _snowflake.likely_reference := alike[1];
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
BEGIN
    IF cardinality(alike) > 1 THEN
        SELECT _snowflake.name_list(array_agg(DISTINCT (a.key).tbl::text)), array_agg(DISTINCT number), NULL
        INTO r.tables, r.key_numbers, r.evidence FROM unnest(alike) a, unnest(a.key_numbers) number;
    END IF;
    RETURN (
        SELECT ROW('warning',
            CASE WHEN s.class = 'json' THEN 'json_reference' WHEN s.type_col IS NOT NULL THEN 'likely_polymorphic'
                 ELSE 'likely_reference' END,
            _snowflake.name_list(array_agg(_snowflake.column_name((a.suspect).rel, (a.suspect).col))),
            concat(CASE WHEN s.class = 'json'
                        THEN format('its field %s is likely to hold keys of %s', r.fields, r.tables)
                        WHEN s.type_col IS NOT NULL
                        THEN format('it looks polymorphic, by %I, and may point to %s', s.type_col, r.tables)
                        WHEN bool_and((a.suspect).is_array) THEN 'this array is likely to hold keys of ' || r.tables
                        WHEN r.is_guess THEN format('only its values suggest a reference to %s', r.tables)
                        ELSE format('likely a reference to %s with no foreign key', r.tables) END,
                   r.evidence, '; if so ',
                   CASE WHEN k.change = 'renumber' THEN 'it would keep the old keys'
                        WHEN s.is_narrow THEN 'new IDs will not fit it'
                        ELSE 'it can no longer be compared with the key' END, ', so ',
                   CASE WHEN s.class = 'json' THEN format('update it afterwards from %I', k.keep_old_as)
                        ELSE format('pass also => ARRAY[%s]', string_agg(_snowflake.also_literal(
                                 (a.suspect).rel, (a.suspect).col, (a.key).tbl, has_other_keys, condition), ', ')) END),
            NULL, r.key_numbers)::_snowflake.finding
        FROM unnest(alike) a, LATERAL (
            SELECT CASE WHEN (a.key).change = 'renumber' THEN quote_ident((a.suspect).type_col) || ' = '
                        || coalesce('''' || replace(a.type_value, '''', '''''') || '''', '<its type>') END)
            c(condition));
END
$$;

-- A warning for each column, likeliest first. Where that would be over 40, as with no foreign keys or
-- a schema for each tenant, columns that are alike share one.
CREATE FUNCTION _snowflake.reference_warnings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    suspects _snowflake.suspect[] := _snowflake.suspects(m);
    raised _snowflake.suspicion[] :=
        CASE WHEN cardinality(suspects) > 0 THEN _snowflake.suspicions(m, suspects, uses) END;
    has_other_keys boolean := cardinality((m.job).keys) > 1;
BEGIN
    IF cardinality(raised) > 0 THEN
        RETURN QUERY
        SELECT w.*
        FROM (SELECT array_agg(r ORDER BY weight DESC, name) AS alike, max(weight) AS weight, min(name) AS name
              FROM (SELECT r, r.weight, count(*) OVER () AS total, t.relname,
                           r.fields, (r.suspect).type_col,
                           _snowflake.column_name((r.suspect).rel, (r.suspect).col) COLLATE "C" AS name
                    FROM _snowflake.likely_references((m.job).keys, suspects, raised) r
                    JOIN pg_class t ON t.oid = (r.key).tbl) listed
              GROUP BY relname, type_col, fields, weight >= 2, CASE WHEN total <= 40 THEN name END) grouped,
             _snowflake.reference_warning(alike, has_other_keys) w
        ORDER BY grouped.weight DESC, grouped.name;
    END IF;
END
$$;

-- Narrow arguments that are named like a reference, in routines with no other warning.
CREATE FUNCTION _snowflake.argument_warnings(m _snowflake.migration, found _snowflake.finding[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
    WITH argument AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, p.oid, p.pronamespace, a.name, a.type
        FROM _snowflake.users_routines() p,
             unnest(p.proargnames, coalesce(p.proallargtypes, p.proargtypes::oid[])) a(name, type)
        WHERE _snowflake.unmarked(_snowflake.snake_case(a.name)) <> _snowflake.snake_case(a.name)
          AND NOT _snowflake.fits_id(a.type, -1)
          AND p.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_proc'::regclass, 'e'))
    )
    SELECT 'warning', 'narrow_argument', object,
           string_agg(DISTINCT format('argument %I is %s, and is named like a key of %s',
                                      a.name, a.type::regtype, k.tbl), '; ')
           || '; if it holds one, make it bigint', NULL, array_agg(DISTINCT k.number)
    FROM _snowflake.named_keys((m.job).keys, (SELECT array_agg(name ORDER BY place) FROM argument),
                               ARRAY(SELECT pronamespace FROM argument ORDER BY place)) n
    JOIN argument a USING (place) JOIN unnest((m.job).keys) k ON k.number = n.key_number,
    pg_describe_object('pg_proc'::regclass, a.oid, 0) object
    WHERE _snowflake.harms(k.kind, k.change, _snowflake.type_class(_snowflake.element_type(a.type)), true)
      AND object NOT IN (SELECT f.object FROM unnest(found) f)
    GROUP BY object ORDER BY object
$$;
-- What follows from a job for whoever reads its tables. Each is said once, for all the keys concerned.

CREATE FUNCTION _snowflake.key_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', w.code, _snowflake.name_list(array_agg(_snowflake.column_name(k.tbl, k.col) ORDER BY k.number)),
           min(w.detail), NULL, array_agg(k.number)
    FROM unnest(job.keys) k JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col), LATERAL (VALUES
        (1, 'old_keys_undated', CASE WHEN k.change = 'widen' AND k.kind = 'integer' AND NOT k.was_renumbered
            THEN _snowflake.epoch_caution(k.col, '<first generated ID>')
                 || ' Activation reports that ID, and snowflake_migrations keeps it as first_id.' END),
        (2, 'old_keys_moved', CASE WHEN k.change = 'renumber'
            THEN format('the old keys move to a new last column, such as %I, which SELECT * and COPY without a column '
                        'list will include; old keys held outside the database must be looked up there',
                        k.keep_old_as) END),
        (3, 'no_time_source', CASE WHEN k.change = 'renumber' AND k.time_from IS NULL
            THEN 'without time_from, an old key that holds a time, such as a version 7 or 1 UUID or a ULID, '
                 'gives its own, and any other gets the time of the migration' END),
        (4, 'text_key', CASE WHEN _snowflake.type_class(_snowflake.base_of(a.atttypid)) = 'text'
            THEN 'it is text and becomes bigint, so applications can store no text in it afterwards' END),
        (5, 'identity_dropped', CASE WHEN a.attidentity = 'a' AND job.activate
            THEN 'GENERATED ALWAYS becomes a default, so an INSERT can give its own value' END),
        (6, 'renumbering_worker', CASE WHEN k.change = 'renumber'
            THEN format('new IDs use worker %s; shards or servers whose rows may meet must each migrate with a '
                        'different worker, which no generator uses', k.worker) END)) w(place, code, detail)
    WHERE w.detail IS NOT NULL AND NOT k.generates AND k.change <> 'restore' GROUP BY w.place, w.code ORDER BY w.place
$$;

-- Renumbered IDs come from no shared counter, so two tables with the same worker can get the same ones.
CREATE FUNCTION _snowflake.worker_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH ours AS MATERIALIZED (
        SELECT k.number, k.tbl, k.col, k.worker, k.layout::text FROM unnest(job.keys) k WHERE k.change = 'renumber'
    ), taken(worker, used_by) AS MATERIALIZED (
        SELECT (s.record->'options'->>'worker')::int, 'the renumbering of ' || _snowflake.column_name(s.tbl, s.key)
        FROM _snowflake.state s
        WHERE s.record->'options'->>'change' = 'renumber'
          AND s.record->'options'->>'layout' IN (SELECT layout FROM ours)
          AND (s.tbl, s.key) NOT IN (SELECT tbl, col FROM ours)
        UNION ALL
        SELECT s.worker_id, 'this server''s generator' FROM _snowflake.status() s
    )
    SELECT 'warning', 'worker_in_use', o.names,
           format('worker %s is also used by %s, so its new IDs may equal those of other tables%s', worker, t.users,
                  (SELECT '; to keep them apart, pass worker => ' || max(above.worker - 1)::text FROM taken above
                   WHERE above.worker BETWEEN 1 AND o.worker
                     AND NOT EXISTS (SELECT FROM taken below WHERE below.worker = above.worker - 1))), NULL, o.numbers
    FROM (SELECT worker, _snowflake.name_list(array_agg(_snowflake.column_name(tbl, col) ORDER BY number)) AS names,
                 array_agg(number) AS numbers FROM ours GROUP BY worker) o
    JOIN (SELECT worker, _snowflake.name_list(array_agg(used_by ORDER BY used_by)) AS users
          FROM taken GROUP BY worker) t
        USING (worker)
$$;

CREATE FUNCTION _snowflake.sequence_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', w.code, 'sequence ' || _snowflake.name_list(array_agg(DISTINCT s.seq::text)), w.detail, NULL,
           array_agg(DISTINCT k.number)
    FROM unnest(job.keys) k, _snowflake.key_sequences(k.tbl, k.col) s, LATERAL (VALUES
        ('sequence_shared', CASE WHEN s.is_shared
            THEN 'another column shares it, so it stays and still gives small numbers' END),
        ('sequence_dropped', CASE WHEN NOT s.is_shared AND (s.is_identity OR k.change = 'widen')
            THEN 'it is dropped' || CASE WHEN job.activate THEN '' ELSE ' at activation' END
                 || ', so an application that calls nextval(), currval() or lastval() for the key will fail; use '
                    'INSERT ... RETURNING, snowflake_nextval() or snowflake_lastval()' END),
        ('sequence_kept', CASE WHEN NOT s.is_shared AND NOT s.is_identity AND k.change = 'renumber'
            THEN 'it goes on to number the column of old keys, so currval() and lastval() will not give a row''s ID; '
                 'use INSERT ... RETURNING or snowflake_lastval()' END)) w(code, detail)
    WHERE w.detail IS NOT NULL AND NOT k.generates AND k.change <> 'restore' GROUP BY w.code, w.detail ORDER BY w.code
$$;

CREATE FUNCTION _snowflake.replication_warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH published AS MATERIALIZED (
        SELECT 'publication ' || quote_ident(p.pubname) AS object, t.relid
        FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
    ), changed AS MATERIALIZED (
        SELECT f.rel, f.key_number, f.remaps FROM unnest(m.family) f WHERE f.changes
    )
    SELECT 'warning', 'logical_slot', 'replication slot ' || quote_ident(s.slot_name),
           format('its consumer never hears that the keys in %s changed; give it a new snapshot afterwards',
                  _snowflake.name_list(array_agg(DISTINCT c.rel::text))), NULL, array_agg(DISTINCT c.key_number)
    FROM pg_replication_slots s, changed c JOIN pg_class t ON t.oid = c.rel
    WHERE s.slot_type = 'logical' AND s.database = current_database() AND c.remaps AND t.relpersistence = 'p'
    GROUP BY s.slot_name
    UNION ALL
    SELECT 'warning', 'publication', p.object,
           format(CASE WHEN bool_or(c.remaps)
                       THEN 'logical subscribers of %s do not receive the new IDs; '
                            'change their tables and copy them afresh'
                       ELSE 'logical subscribers of %s need the same columns widened first' END,
                  _snowflake.name_list(array_agg(DISTINCT c.rel::text))), NULL, array_agg(DISTINCT c.key_number)
    FROM published p JOIN changed c ON c.rel = p.relid GROUP BY p.object
    UNION ALL
    SELECT 'warning', 'publishes_records', p.object,
           'it includes the extension''s record of migrations, so its subscribers need the extension first', NULL, NULL
    FROM published p WHERE p.relid = '_snowflake.state_store'::regclass
    UNION ALL
    SELECT 'warning', 'subscription', _snowflake.name_list(array_agg(DISTINCT f.rel::text)),
           'it is filled by a logical subscription, whose publisher goes on sending its own keys', NULL,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_subscription_rel s ON s.srrelid = f.rel GROUP BY s.srsubid
$$;

-- What a migration cannot keep as it is.
CREATE FUNCTION _snowflake.loss_warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', 'view_refreshed', d.object,
           'it is filled again as by REFRESH, so stale contents are brought up to date', NULL, d.key_numbers
    FROM unnest(m.dependants) d WHERE d.contents = 'refresh'
    UNION ALL
    SELECT 'warning', 'domain_dropped', _snowflake.name_list(array_agg(DISTINCT _snowflake.column_name(f.rel, f.col))),
           format('it becomes a plain %s, and leaves its domain, %s', f.new_type, t.oid::regtype), NULL,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
    JOIN pg_type t ON t.oid = a.atttypid AND t.typtype = 'd'
    WHERE f.changes AND f.is_root AND f.new_type_id <> t.oid GROUP BY t.oid, f.new_type
    UNION ALL  -- from PostgreSQL 18, where NOT NULL has a name; an inherited one cannot be renamed
    SELECT 'warning', 'constraint_renamed',
           _snowflake.name_list(array_agg(DISTINCT format('constraint %I on table %s', x.conname, c.rel))),
           format('PostgreSQL gives this inherited NOT NULL constraint its parent''s name, %I', parent.conname), NULL,
           c.key_numbers
    FROM unnest(m.changes) c
    JOIN pg_constraint x ON x.conrelid = c.rel AND x.contype = 'n' AND x.conkey[1] = c.attnum AND NOT x.conislocal
    JOIN pg_inherits i ON i.inhrelid = c.rel
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (i.inhparent, c.col)
    JOIN pg_constraint parent ON parent.conrelid = a.attrelid AND parent.contype = 'n' AND parent.conkey[1] = a.attnum
    WHERE x.conname <> parent.conname GROUP BY parent.oid, parent.conname, c.key_numbers
$$;
-- Keeps open connections from using what they have compiled for the old columns.

-- The routines that may have a row or column type of these tables built in: through a trigger, an
-- argument or a name in their text, or through a record that is filled from somewhere unnamed.
CREATE FUNCTION _snowflake.stale_functions(tables regclass[]) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE built_on(classid, objid) AS (  -- views, and types that contain any of the rows
        SELECT 'pg_class'::regclass::oid, unnest(tables)::oid
        UNION
        SELECT next.* FROM built_on b, LATERAL (
            SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass END, coalesce(r.ev_class, d.objid)
            FROM pg_depend d
            LEFT JOIN pg_rewrite r ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
            WHERE (d.refclassid, d.refobjid) = (b.classid, b.objid)
              AND (r.ev_type = '1' OR d.classid = 'pg_type'::regclass
                   OR d.classid = 'pg_class'::regclass AND b.classid = 'pg_type'::regclass)
            UNION ALL
            SELECT 'pg_type'::regclass::oid, c.reltype FROM pg_class c
            WHERE (b.classid, b.objid) = ('pg_class'::regclass, c.oid) OFFSET 0) next
    ), type AS MATERIALIZED (
        SELECT t.oid, t.typrelid, _snowflake.word_of(t.typname) AS word
        FROM built_on b JOIN pg_type t ON (b.classid, b.objid) = ('pg_type'::regclass, t.oid)
    ), open_type AS MATERIALIZED (
        SELECT oid FROM type
        UNION ALL
        SELECT unnest('{record,_record,anyelement,anyarray,anynonarray,anycompatible,anycompatiblearray,
                        anycompatiblenonarray}'::regtype[])::oid
    ), routine AS MATERIALIZED (
        SELECT p.oid, p.proname, p.prorettype, p.prolang = l.oid AS is_sql,
               _snowflake.words(p.prosrc) || ''::text AS words,
               p.proargtypes::oid[] || nullif(p.prorettype, 'record'::regtype) || p.proallargtypes AS types
        FROM _snowflake.users_routines() p, pg_language l WHERE l.lanname = 'sql'
    ), row_source(word) AS (
        SELECT _snowflake.word_of(proname) FROM routine WHERE prorettype IN (SELECT oid FROM open_type)
        UNION SELECT unnest('{execute,fetch}'::text[])
    )
    SELECT r.oid FROM routine r, unnest(r.words) word
    WHERE NOT r.is_sql AND word COLLATE "C" IN (SELECT t.word FROM type t)
    UNION
    SELECT r.oid FROM routine r, unnest(r.words) word
    WHERE NOT r.is_sql AND r.words && '{record}' AND word COLLATE "C" IN (SELECT s.word FROM row_source s)
    UNION
    SELECT r.oid FROM routine r, unnest(r.types) type_id WHERE NOT r.is_sql AND type_id IN (SELECT oid FROM open_type)
    UNION
    SELECT r.oid FROM routine r JOIN pg_trigger t ON t.tgfoid = r.oid WHERE t.tgrelid IN (SELECT typrelid FROM type)
$$;

-- The caller must own the tables, and need not own their stale_functions().
CREATE FUNCTION _snowflake.recompile_for(tables regclass[]) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_recompile_for' LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp;

-- To be called in the transaction that has changed the columns, once the dependants are back.
CREATE FUNCTION _snowflake.recompile_functions(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.recompile_for(array_agg(DISTINCT c.rel)) FROM unnest(m.changes) c
$$;
-- Whether the application will still work. README.md gives the design.

-- The blockers that only predict a failing application, which "accept" may override.
CREATE FUNCTION _snowflake.acceptable_codes() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{cast_overflows,check_fails,positional_write,trigger_assigns_key,trigger_fails,write_overflows}'::text[];

-- The routines to read, and the words besides tables' names by which they are found.
CREATE FUNCTION _snowflake.routines_of(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(SELECT _snowflake.routines_near(_snowflake.relations_of(m), ARRAY(
        SELECT _snowflake.word_of(c.relname) FROM pg_class c
        WHERE c.relkind = 'S' AND c.oid IN (
            SELECT d.objid FROM pg_depend d
            WHERE (d.classid, d.refclassid) = ('pg_class'::regclass, 'pg_class'::regclass)
              AND d.refobjid IN (SELECT k.tbl FROM unnest((m.job).keys) k)
            UNION
            SELECT d.refobjid FROM unnest((m.job).keys) k JOIN pg_attrdef a ON a.adrelid = k.tbl
            JOIN pg_depend d ON (d.classid, d.objid) = ('pg_attrdef'::regclass, a.oid))
        UNION SELECT 'lastval')))
$$;

-- The blockers: dependants that cannot be made again with the new types, and what is certain to fail
-- afterwards. Of routines, only triggers' functions and those with a parsed body can give one.
CREATE FUNCTION _snowflake.application_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    routines oid[];
BEGIN
    IF EXISTS (SELECT FROM pg_trigger t WHERE NOT t.tgisinternal AND t.tgrelid NOT IN (
                   SELECT c.oid FROM pg_class c WHERE c.relnamespace = '_snowflake'::regnamespace)) THEN
        routines := ARRAY(SELECT unnest(_snowflake.routines_of(m)) INTERSECT SELECT t.tgfoid FROM pg_trigger t);
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.use_findings(m, _snowflake.key_uses(m, coalesce(routines, '{}'))) f
                 WHERE f.severity = 'blocker';
    RETURN QUERY SELECT * FROM _snowflake.check_findings(m) f WHERE f.severity = 'blocker';
END
$$;

-- Every warning, in the order of the likelihood that it needs a change.
CREATE FUNCTION _snowflake.warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    uses _snowflake.key_use[] := _snowflake.key_uses(m, _snowflake.routines_of(m));
    in_code _snowflake.finding[] := ARRAY(SELECT f FROM _snowflake.use_findings(m, uses) f);
    doubtful text[] := '{key_assigned,key_compared,unread_code}'::text[];
BEGIN
    RETURN QUERY SELECT * FROM unnest(in_code) f WHERE f.severity = 'warning' AND f.code <> ALL (doubtful);
    RETURN QUERY SELECT * FROM _snowflake.partial_reference_findings(m) f WHERE f.severity = 'warning';
    RETURN QUERY SELECT * FROM _snowflake.replication_warnings(m);
    RETURN QUERY SELECT * FROM _snowflake.reference_warnings(m, uses);
    RETURN QUERY SELECT * FROM _snowflake.check_findings(m) f WHERE f.severity = 'warning';
    RETURN QUERY SELECT * FROM _snowflake.argument_warnings(m, in_code);
    RETURN QUERY SELECT * FROM _snowflake.caller_warnings(uses, in_code);
    RETURN QUERY SELECT * FROM unnest(in_code) f WHERE f.code = ANY (doubtful);
    RETURN QUERY SELECT * FROM _snowflake.sequence_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.key_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.worker_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.loss_warnings(m);
END
$$;
-- The one-call method: lock, change the columns in place, and activate, in one transaction.

-- Takes the locks of a migration that are not held yet. Returns all that are held, or NULL if none
-- was missing. What must change may grow while we wait, so callers read it again until then.
CREATE FUNCTION _snowflake.lock_more(m _snowflake.migration, held regclass[], round int) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted regclass[] := _snowflake.lock_set(m);
BEGIN
    IF NOT EXISTS (SELECT unnest(wanted) EXCEPT SELECT unnest(held)) THEN
        RETURN NULL;
    ELSIF round > 10 THEN
        RAISE lock_not_available
            USING MESSAGE = format('objects that depend on %s keep appearing', _snowflake.job_name(m.job)),
            HINT = 'Migrate when no other schema change is running.';
    END IF;
    PERFORM _snowflake.lock(m.job, wanted, 'ACCESS EXCLUSIVE');
    RETURN held || wanted;
END
$$;

-- The job as it stands with all of its locks held. It is read anew after each wait, because another
-- call may have got there first, and the IDs that it gave must not be renumbered.
CREATE FUNCTION _snowflake.locked_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
    family _snowflake.member[];
    finished int[];
    m _snowflake.migration;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        job := _snowflake.job_of(request);
        PERFORM _snowflake.require_read_committed();
        family := _snowflake.family(job);
        finished := _snowflake.keys_of(ARRAY(SELECT f FROM _snowflake.finished_keys(job, family) f));
        m := _snowflake.discover(_snowflake.without_keys(job, finished), with_sql => false,
                                 family => CASE WHEN cardinality(finished) = 0 THEN family END);
        IF round = 1 THEN  -- spare the application the locks of a call that will be refused
            PERFORM _snowflake.refuse(m.job, ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f));
            PERFORM _snowflake.review(job)
            WHERE NOT job.skip_blocked AND EXISTS (SELECT FROM _snowflake.family_blockers(m));
        END IF;
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.migrate(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    m _snowflake.migration := _snowflake.review(_snowflake.locked_job(request));
BEGIN
    PERFORM _snowflake.run(m.job, ARRAY(SELECT s FROM _snowflake.change_steps(m) s), announce => true);
    PERFORM _snowflake.conclude(m);
END
$$;

CREATE FUNCTION _snowflake.one_call_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'lock', _snowflake.job_name(m.job),
        format('lock the tables, and the views and sequences that change, until the end (%s at a time, %s retries)',
               (m.job).lock_timeout, (m.job).retries),
        ARRAY(SELECT format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', c.oid::regclass) FROM pg_class c
              WHERE c.oid IN (SELECT unnest(_snowflake.lock_set(m))) AND c.relkind IN ('r', 'p')
              ORDER BY c.relispartition, c.oid), NULL);
    RETURN QUERY SELECT * FROM _snowflake.change_steps(m);
    IF (m.job).activate THEN
        RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.activation_steps(k) s WHERE NOT k.generates;
    END IF;
END
$$;

-- The column of a table that is waiting to be activated, if there is just one.
CREATE FUNCTION _snowflake.widened_key(widened regclass) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(s.key::text)::name FROM _snowflake.state s
    WHERE s.tbl = widened AND s.phase = 'widened' AND _snowflake.base_type(s.tbl, s.key) IS NOT NULL
    HAVING count(*) = 1
$$;

-- Turns the generator on for a key that has been widened. It locks only the key's own table.
CREATE FUNCTION _snowflake.activate_widened(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    m _snowflake.migration;
    family _snowflake.member[];
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        m.job := _snowflake.job_of(request);
        PERFORM _snowflake.require_read_committed();
        family := _snowflake.family(m.job);
        IF EXISTS (SELECT FROM _snowflake.finished_keys(m.job, family)) THEN
            PERFORM _snowflake.review(m.job);
            RETURN;
        END IF;
        m.family := ARRAY(SELECT f FROM unnest(family) f WHERE f.is_key);
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    m.family := family;
    PERFORM _snowflake.refuse(m.job, ARRAY(
        SELECT f FROM _snowflake.key_blockers(m.job) f
        UNION ALL SELECT f FROM _snowflake.conflict_blockers(m.job, m.family) f
        UNION ALL
        SELECT DISTINCT ROW('blocker', 'not_widened', _snowflake.column_name(f.rel, f.col),
                            format('it is %s, and cannot hold new IDs; call snowflake_migrate() to change it',
                                   f.base_type), NULL, NULL)::_snowflake.finding
        FROM unnest(m.family) f WHERE f.is_root AND f.changes));
    PERFORM _snowflake.conclude(_snowflake.review(m.job));
END
$$;

-- Gives a key back the default that _snowflake.default_record described. A table's owner can forge a
-- record, so every statement made from one runs as that owner.

CREATE TYPE _snowflake.recorded_sequence AS (
    schema name, name name, is_identity boolean, is_owned boolean, type text, increment bigint, min bigint,
    max bigint, start bigint, cache bigint, cycle boolean, comment text, last_value bigint, grants jsonb);

-- NULL for a type that is no integer.
CREATE FUNCTION _snowflake.highest_value(integer_type regtype) RETURNS bigint
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE integer_type WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647
                             WHEN 'int8'::regtype THEN 9223372036854775807 END
$$;

-- A limit that was only its type's is left to the type that the sequence has now.
CREATE FUNCTION _snowflake.sequence_options_sql(s _snowflake.recorded_sequence) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(' ', 'INCREMENT ' || s.increment,
                     CASE WHEN s.min >= -highest THEN 'MINVALUE ' || s.min END,
                     CASE WHEN s.max < highest THEN 'MAXVALUE ' || s.max END,
                     'START ' || s.start, 'CACHE ' || s.cache, CASE WHEN s.cycle THEN 'CYCLE' END)
    FROM _snowflake.highest_value(to_regtype(s.type)) highest
$$;

-- A sequence that is still there, because it is shared or fed the old keys, only ever moves on.
CREATE FUNCTION _snowflake.old_sequence_restore_sql(
    k _snowflake.key, s _snowflake.recorded_sequence, identity text, key_type regtype, used int8range)
RETURNS text[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := format('%I.%I', s.schema, s.name);
    present regclass := CASE WHEN NOT s.is_identity THEN to_regclass(name) END;
    reached bigint := coalesce(CASE WHEN present IS NOT NULL THEN pg_sequence_last_value(present) END, s.last_value);
    last bigint := CASE
        WHEN s.increment > 0 THEN greatest(reached, CASE WHEN upper(used) > s.min THEN upper(used) - 1 END)
                        ELSE least(reached, CASE WHEN lower(used) <= s.max THEN lower(used) END) END;
BEGIN
    RETURN ARRAY[
        CASE WHEN s.is_identity
             THEN format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', k.tbl,
                         k.col, CASE identity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name,
                         _snowflake.sequence_options_sql(s))
             WHEN present IS NULL THEN format('CREATE SEQUENCE %s %s', name, _snowflake.sequence_options_sql(s))
             WHEN s.is_owned AND key_type IN ('int2'::regtype, 'int4'::regtype)
             THEN format('ALTER SEQUENCE %s AS %s', name, key_type) END,
        CASE WHEN s.is_owned AND NOT s.is_identity
             THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', name, k.tbl, k.col) END,
        CASE WHEN last IS NOT NULL AND (present IS NULL OR last IS DISTINCT FROM reached)
             THEN format('SELECT pg_catalog.setval(%L, %L)', name, last) END,
        CASE WHEN present IS NULL THEN format('COMMENT ON SEQUENCE %s IS ', name) || quote_literal(s.comment) END]
        || ARRAY(SELECT format('GRANT %s ON SEQUENCE %s TO %s%s', g.privilege, name,
                               coalesce(quote_ident(g.role), 'PUBLIC'),
                               CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' END)
                 FROM jsonb_to_recordset(nullif(s.grants, 'null')) g(role name, privilege text, is_grantable boolean)
                 WHERE present IS NULL AND g.privilege IN ('USAGE', 'SELECT', 'UPDATE')
                   AND (g.role IS NULL OR g.role IN (SELECT r.rolname FROM pg_roles r)));
END
$$;

-- A key's own sequence must be in its table's schema, which may be another by now. And its name may have
-- gone to another table's, as when the table was renamed and a new one took its place.
CREATE FUNCTION _snowflake.relocated_default(tbl regclass, recorded jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema name := (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = tbl);
    s record;
    free_name name;
    suffix int;
BEGIN
    FOR s IN
        SELECT r.*, was, EXISTS (SELECT FROM pg_sequence q WHERE q.seqrelid = to_regclass(was) AND NOT r.is_identity
                                 AND NOT EXISTS (SELECT FROM pg_depend d
                                                 WHERE (d.classid, d.objid) = ('pg_class'::regclass, q.seqrelid)
                                                   AND d.refclassid = d.classid)) AS is_left
        FROM jsonb_populate_recordset(NULL::_snowflake.recorded_sequence, recorded->'sequences') WITH ORDINALITY r,
             format('%I.%I', r.schema, r.name) was
        WHERE r.is_owned
    LOOP
        IF s.is_left THEN
            recorded := jsonb_set(recorded, ARRAY['sequences', (s.ordinality - 1)::text, 'is_owned'],
                                  to_jsonb(s.schema = schema));
            CONTINUE;
        END IF;
        SELECT s.name, 0 INTO free_name, suffix;
        WHILE to_regclass(format('%I.%I', schema, free_name)) IS NOT NULL LOOP
            suffix := suffix + 1;
            free_name := substr(('______' || s.name)::name::text, 7) || suffix;  -- cut so that the suffix fits
        END LOOP;
        recorded := jsonb_set(recorded, ARRAY['sequences', (s.ordinality - 1)::text],
                              (recorded->'sequences'->(s.ordinality::int - 1))
                              || jsonb_build_object('schema', schema, 'name', free_name))
            || jsonb_build_object('expression', replace(
                   recorded->>'expression', '''' || replace(s.was, '''', '''''') || '''::regclass',
                   format('%L::regclass', format('%I.%I', schema, free_name))));
    END LOOP;
    RETURN recorded;
END
$$;

-- `used` spans the old keys.
CREATE FUNCTION _snowflake.restore_default_steps(k _snowflake.key, recorded jsonb, key_type regtype, used int8range)
RETURNS SETOF _snowflake.step LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT step.* FROM _snowflake.relocated_default(k.tbl, recorded) old, _snowflake.step_of(
        'old_default', _snowflake.column_name(k.tbl, k.col), 'bring its old default back',
        ARRAY(SELECT unnest(_snowflake.old_sequence_restore_sql(k, s, old->>'identity', key_type, used))
              FROM jsonb_populate_recordset(NULL::_snowflake.recorded_sequence, old->'sequences') s)
        || (format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT ', k.tbl, k.col) || (old->>'expression')),
        _snowflake.owner_of(k.tbl), as_owner => true) step
$$;

-- Goes back after a migration. A widened key only gets its old default again. A renumbered one is
-- renumbered once more, through a map from its IDs to its old keys.

-- The span of a column's integers below `ceiling`; NULL if there are none.
CREATE FUNCTION _snowflake.used_range(tbl regclass, col name, ceiling bigint) RETURNS int8range
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT int8range(r.low, r.high, '[]')
    FROM _snowflake.run_on_all_rows(format('SELECT min(%1$I)::bigint, max(%1$I)::bigint FROM %2$s WHERE %1$I < %3$s',
                                   col, tbl, ceiling)) r(low bigint, high bigint)
    WHERE r.low IS NOT NULL
$$;

-- A member gets the type that it had, or else that of the old keys. It stays bigint if those have
-- outgrown that type, or if it also holds other tables' keys, which may have. A domain that has
-- gained a check gives way to its base type, since the rewrite would evaluate that with the caller's rights.
CREATE FUNCTION _snowflake.with_old_type(f _snowflake.member, k _snowflake.key, record jsonb, used int8range)
RETURNS _snowflake.member
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old record;
    highest bigint;
BEGIN
    SELECT to_regtype(c.type)::oid AS type_id, c.typmod, to_regcollation(c."collation")::oid AS collation_id INTO old
    FROM jsonb_to_recordset(record->'columns') c(role text, "table" text, "column" name, type text, typmod int,
                                                 "collation" text)
    WHERE c.role = 'remapped' AND (c."table", c."column") = (f.rel::text, f.col)
      AND _snowflake.can_hold(_snowflake.type_class(_snowflake.element_type(to_regtype(c.type))),
                              record->'options'->>'kind');
    IF NOT FOUND THEN
        SELECT CASE WHEN f.is_array THEN t.typarray ELSE t.oid END AS type_id, a.atttypmod AS typmod,
               a.attcollation AS collation_id INTO old
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = k.tbl AND a.attname = k.keep_old_as;
    END IF;
    IF EXISTS (SELECT FROM pg_type base, unnest(ARRAY[old.type_id, nullif(base.typelem, 0)]) outermost,
                           _snowflake.type_chain(outermost) t
               JOIN pg_constraint c ON c.contypid = t.oid AND c.contype = 'c'
               WHERE base.oid = _snowflake.base_of(old.type_id))
    THEN
        SELECT CASE WHEN f.is_array THEN t.typarray ELSE t.oid END, -1 INTO old.type_id, old.typmod
        FROM pg_type t WHERE t.oid = _snowflake.element_type(old.type_id);
    END IF;
    highest := _snowflake.highest_value(_snowflake.element_type(old.type_id));
    IF NOT f.stays_text AND (highest IS NULL OR f.when_value IS NULL
                                                AND (upper(used) - 1 > highest
                                                     OR lower(used) < -highest - 1) IS NOT TRUE)
    THEN
        f.new_type_id := old.type_id;
        f.new_type := _snowflake.type_sql(old.type_id, old.typmod, old.collation_id);
    END IF;
    RETURN f;
END
$$;

-- The job's one key is to be restored if it was renumbered.
CREATE FUNCTION _snowflake.undo_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.job_of(request);
    k _snowflake.key := job.keys[1];
    record jsonb := _snowflake.record_of(k.tbl, k.col);
    fault text := CASE
        WHEN record IS NULL THEN 'There is no record of its migration.'
        WHEN record->>'phase' NOT IN ('widened', 'done')
        THEN format('Its online migration is in phase %s. Finish that, or go back with snowflake_migrate_abort().',
                    record->>'phase')
        WHEN k.was_renumbered AND k.keep_old_as IS NULL THEN 'The column with its old keys has been dropped.'
        WHEN NOT k.was_renumbered AND record->>'phase' = 'done' AND NOT record ? 'old_default'
        THEN 'Its record, from release 0.1.0 or of a key that generated already, does not have its old default. '
             'Create a sequence that starts above the highest old key, and make it the default.' END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot undo the migration of %s',
                             coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text)),
            DETAIL = fault, HINT = 'snowflake_migrations lists the migrated keys. Nothing has been changed.';
    END IF;
    IF k.was_renumbered THEN
        SELECT 'restore', 'integer', _snowflake.kind_type(
            replace(_snowflake.type_class(_snowflake.base_type(k.tbl, k.keep_old_as)), 'numeric', 'digits'))
        INTO k.change, k.kind, k.new_id_type;
    END IF;
    job.keys := ARRAY[k];
    RETURN job;
END
$$;

-- Whatever uses the column of old keys, but for what the migration gave it.
CREATE FUNCTION _snowflake.old_column_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'old_column_in_use', pg_describe_object(whole.classid, whole.objid, whole.objsubid),
           format('it uses column %I, which undo drops; change or drop it first', k.keep_old_as), NULL, NULL::int[]
    FROM _snowflake.table_tree(k.tbl) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = k.keep_old_as
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, part, a.attnum)
    LEFT JOIN pg_constraint c ON d.classid = 'pg_constraint'::regclass AND c.oid = d.objid,
    _snowflake.whole_object(ROW(d.classid, d.objid, d.objsubid)) whole
    WHERE NOT (c.contype IS NOT DISTINCT FROM 'n'
               OR d.classid = 'pg_attrdef'::regclass
                  AND EXISTS (SELECT FROM pg_attrdef x WHERE x.oid = d.objid AND x.adnum = a.attnum)
               OR d.classid = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_sequence s WHERE s.seqrelid = d.objid)
               OR EXISTS (SELECT FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid
                          WHERE i.indexrelid = CASE WHEN c.contype = 'u' THEN c.conindid
                                                    WHEN d.classid = 'pg_class'::regclass THEN d.objid END
                            AND i.indisunique AND i.indkey[0] = a.attnum
                            AND (i.indnatts = 1 OR t.relkind = 'p' OR t.relispartition)))
$$;

-- Columns outside the family in which samples of the key's IDs turn up.
CREATE FUNCTION _snowflake.stray_id_warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := (m.job).keys[1];
    job _snowflake.job := m.job;
    suspects _snowflake.suspect[];
BEGIN
    SELECT 'renumber', false INTO k.change, k.was_renumbered;  -- to a reference that is left out, undo is one
    job.keys := ARRAY[k];
    m.job := job;
    suspects := _snowflake.suspects(m);
    RETURN QUERY
    SELECT 'warning', 'likely_reference', _snowflake.column_name((r.suspect).rel, (r.suspect).col),
           format('it is likely to hold IDs of %s%s, which it keeps, and which no row will have. If so, roll back, '
                  'and first name it in "also" of snowflake_migrate()', k.tbl, r.evidence), NULL, NULL::int[]
    FROM _snowflake.likely_references(job.keys, suspects, _snowflake.suspicions(m, suspects, '{}')) r
    WHERE r.evidence IS NOT NULL;
END
$$;

CREATE FUNCTION _snowflake.restore_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := (m.job).keys[1];
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.family_blockers(m);
    RETURN QUERY SELECT * FROM _snowflake.dependant_blockers(m);
    RETURN QUERY SELECT * FROM _snowflake.old_column_blockers(k);
    RETURN QUERY SELECT * FROM _snowflake.row_findings(m, '{}');
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'no_old_key', _snowflake.column_name(k.tbl, k.keep_old_as), NULL,
        format('SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL AND %3$I IS NULL', k.col, k.tbl, k.keep_old_as),
        'there is no old key to go back to in', '; give each of them one');
END
$$;

-- The old keys' default, with the name and kind that an identity had before it moved to them.
CREATE FUNCTION _snowflake.default_of_old_keys(k _snowflake.key, recorded jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN present->>'identity' IS NULL OR recorded->>'identity' IS NULL THEN present
                ELSE jsonb_set(recorded, '{sequences,0,last_value}', present->'sequences'->0->'last_value') END
    FROM _snowflake.default_record(k.tbl, k.keep_old_as) present
$$;

CREATE FUNCTION _snowflake.restore_old_keys(job _snowflake.job, record jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := job.keys[1];
    old_default jsonb := _snowflake.default_of_old_keys(k, record->'old_default');
    used int8range := CASE WHEN k.new_id_type = 'int8'::regtype
                           THEN _snowflake.used_range(k.tbl, k.keep_old_as, 9223372036854775806) END;
    reached bigint := (old_default->'sequences'->0->>'last_value')::bigint;
    m _snowflake.migration := _snowflake.discover(job, family => ARRAY(
        SELECT _snowflake.with_old_type(f, k, record, CASE WHEN reached IS NULL THEN used ELSE range_merge(
                                                  coalesce(used, 'empty'), int8range(reached, reached, '[]')) END)
        FROM unnest(_snowflake.family(job)) f));
    findings _snowflake.finding[] := ARRAY(SELECT f FROM _snowflake.restore_blockers(m) f);
BEGIN
    PERFORM _snowflake.refuse(job, findings);
    PERFORM _snowflake.print_warnings(findings || ARRAY(SELECT f FROM _snowflake.stray_id_warnings(m) f));
    PERFORM _snowflake.translate_conditions(m);
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.change_steps(m) s), announce => true);
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.step_of(
        'old_keys', _snowflake.column_name(k.tbl, k.keep_old_as), 'drop it',
        ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.seq)
              FROM _snowflake.key_sequences(k.tbl, k.keep_old_as) s
              WHERE s.is_owned_by_key AND NOT s.is_identity)
        || format('ALTER TABLE %s DROP COLUMN %I, ALTER COLUMN %I DROP DEFAULT', k.tbl, k.keep_old_as, k.col),
        _snowflake.owner_of(k.tbl)) s));
    PERFORM _snowflake.run(job, ARRAY(
        SELECT s FROM _snowflake.restore_default_steps(k, old_default, _snowflake.base_type(k.tbl, k.col), used) s));
    PERFORM _snowflake.recompile_functions(m);
END
$$;

-- Old keys are those below 2^40, as for partitions, and below a young layout's IDs of a day before
-- first_id: imported IDs and other servers' can be lower than that one.
CREATE FUNCTION _snowflake.restore_old_default(job _snowflake.job, record jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := job.keys[1];
    first_id bigint := (record->>'first_id')::bigint;
    day_before bigint := _snowflake.min_id(_snowflake.timestamp_of(first_id, k.layout) - interval '24 hours', k.layout);
    ceiling bigint := least(1::bigint << 40, greatest(day_before, least(first_id, 1::bigint << 31)));
BEGIN
    PERFORM _snowflake.run(job, ARRAY(
        SELECT s FROM _snowflake.step_of('old_default', _snowflake.column_name(k.tbl, k.col), 'stop it generating',
                                 ARRAY[format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', k.tbl, k.col)],
                                 _snowflake.owner_of(k.tbl)) s
        UNION ALL
        SELECT s FROM _snowflake.restore_default_steps(
            k, record->'old_default', 'int8', _snowflake.used_range(k.tbl, k.col, ceiling)) s));
END
$$;

CREATE FUNCTION _snowflake.undo(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job;
    m _snowflake.migration;
    k _snowflake.key;
    record jsonb;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    request.key := coalesce(request.key, (
        SELECT min(s.key::text) FROM _snowflake.state s WHERE s.tbl = request.tables[1] HAVING count(*) = 1));
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        job := _snowflake.undo_job(request);
        k := job.keys[1];
        PERFORM _snowflake.require_read_committed();
        m := _snowflake.discover(job, false, ARRAY(
            SELECT f FROM unnest(_snowflake.family(job)) f WHERE f.is_key OR k.change = 'restore'));
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    record := _snowflake.record_of(k.tbl, k.col);
    IF k.change = 'restore' THEN
        PERFORM _snowflake.restore_old_keys(job, record);
    ELSIF record->>'phase' = 'done' THEN
        PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.conflict_blockers(job, m.family) f));
        PERFORM _snowflake.restore_old_default(job, record);
    END IF;
    DELETE FROM _snowflake.state s WHERE s.tbl = k.tbl AND s.key = k.col;
    RAISE NOTICE 'the migration of % is undone', _snowflake.column_name(k.tbl, k.col)
        USING DETAIL = CASE k.change WHEN 'restore' THEN 'The old keys are back, and the new IDs are gone.'
                                     ELSE 'Its columns stay bigint, and rows keep their IDs.' END;
END
$$;

-- The copy method's parts in src/pg/migrate/copy, which says more of each. All refuse another role's table.

CREATE TYPE _snowflake.dropped_column AS ENUM ();

-- The query of every work table.
CREATE FUNCTION _snowflake.refuse_refresh() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE wrong_object_type USING MESSAGE = 'cannot refresh the work table of an online migration',
        HINT = 'Leave out the materialized views of schema _snowflake.';
END
$$;

-- A work table is a member of the extension, so whatever it depended on would take the extension along
-- when its owner dropped that.
CREATE FUNCTION _snowflake.guard_work_tables() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class c JOIN pg_depend d ON (d.classid, d.objid) = (c.tableoid, c.oid)
               WHERE c.relnamespace = '_snowflake'::regnamespace AND c.relkind = 'm' AND d.deptype = 'x')
    THEN
        RAISE wrong_object_type USING MESSAGE = 'the work table of an online migration cannot depend on an extension',
            HINT = 'Leave out the materialized views of schema _snowflake.';
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_guard_work_tables ON ddl_command_end WHEN TAG IN ('ALTER MATERIALIZED VIEW')
    EXECUTE FUNCTION _snowflake.guard_work_tables();

CREATE FUNCTION _snowflake.log_change() RETURNS trigger
    AS 'MODULE_PATHNAME_migrate', 'snowflake_log_change' LANGUAGE c;

CREATE FUNCTION _snowflake.drop_work_table(work_table regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_drop_work_table' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_note_shape(source oid, model regclass) RETURNS bigint
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_note_shape' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_create(source regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_create' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_watch(source regclass, design bigint) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_watch' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_release_view(source oid) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_release_view' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_status(source regclass, most_backlog bigint DEFAULT 0, OUT design bigint,
    OUT is_stale boolean, OUT pages_left bigint, OUT rows bigint, OUT backlog bigint, OUT log_start tid)
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_status' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_round(source regclass, query text, pages bigint, recount boolean, path text)
RETURNS bigint AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_round' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_create_map(tbl regclass, attnum smallint, old_type regtype) RETURNS regclass
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_create_map' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_add_ids(tbl regclass, attnum smallint, query text, log_start tid DEFAULT '(0,0)')
RETURNS bigint AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_add_ids' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.keep_map(map regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_keep_map' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_stop_vacuum(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_stop_vacuum' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_empty(source regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_empty' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.add_proven_key(statement text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_add_proven_key' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_exchange(source oid, target regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_exchange' LANGUAGE c STRICT;
-- What the copy method keeps in memory during a call. README.md has the protocol.

-- A table, or a materialized view that keeps its rows, which gets a copy.
CREATE TYPE _snowflake.copy_source AS (
    rel         regclass,
    name        text,       -- by which a materialized view is found once it has been made again
    is_view     boolean,
    key_numbers int[],
    design      bigint,     -- a hash of all that decides what the copy holds
    query       text        -- gives each row's ctid, and then the copy's columns
);

-- A table in which new values of a renumbered key can appear, and the queries that give them IDs.
CREATE TYPE _snowflake.key_source AS (
    rel          regclass,
    key_table    regclass,
    key_attnum   smallint,
    logged_query text,      -- for the rows in the log
    whole_query  text
);

-- All that follows from the catalog. It holds for as long as the stamp stays the same.
CREATE TYPE _snowflake.copy_plan AS (
    m           _snowflake.migration,
    locks       regclass[],
    watched     oid[],      -- what the stamp covers
    stamp       text,
    maps        oid[],
    sources     _snowflake.copy_source[],
    key_sources _snowflake.key_source[],
    drop_steps  _snowflake.step[],
    alter_steps _snowflake.step[],  -- on the emptied tables
    last_steps  _snowflake.step[]   -- once they have their rows again
);

-- How far a call has come.
CREATE TYPE _snowflake.copy_run AS (
    stage         text,
    place         int,      -- the source in hand
    pace          _snowflake.pace,
    rows_before   bigint,   -- in the copies before that one
    source_rows   bigint[], -- estimates
    is_map_new    boolean,
    attempts      int,      -- at the present stage's locks
    reviews       int,
    refills       int,      -- returns to the fill stage for a table that was rewritten
    last_error    text,
    last_changes  bigint,   -- applied by the last round
    least_changes bigint,
    slow_rounds   int,      -- since least_changes fell
    awaited       text[],   -- older transactions
    noticed_at    timestamptz,
    claimed       regclass[],
    held_views    regclass[],
    tasks         regclass[]  -- to refresh or analyze after the swap
);
-- Finds and drops work tables. Each is named for its purpose and its source's OID.

CREATE FUNCTION _snowflake.work_table_name(purpose text, source oid) RETURNS text
LANGUAGE sql IMMUTABLE RETURN '_snowflake.'::text || purpose || '_'::text || source::text;

-- The caller's work tables, and those that the former owner of one of the caller's tables has left.
CREATE FUNCTION _snowflake.work_tables() RETURNS TABLE (rel regclass, purpose text, source oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid::regclass, split_part(c.relname, '_', 1), split_part(c.relname, '_', 2)::oid
    FROM pg_depend d JOIN pg_class c ON c.oid = d.objid
    WHERE (d.refclassid, d.refobjid, d.classid, d.deptype)
          = ('pg_extension'::regclass, (SELECT e.oid FROM pg_extension e WHERE e.extname = 'snowflake'),
             'pg_class'::regclass, 'e')
      AND CASE c.relkind WHEN 'm'
          THEN pg_has_role(c.relowner, 'USAGE') OR _snowflake.owns(split_part(c.relname, '_', 2)::oid) END
$$;

-- Autovacuum gives way only to a request that has waited for deadlock_timeout. These can wait so
-- long, because no reader or writer queues behind them.
CREATE FUNCTION _snowflake.stop_vacuum(rels regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    rel regclass;
BEGIN
    PERFORM set_config('lock_timeout', (1000 + s.setting::bigint)::text, true)
    FROM pg_settings s WHERE s.name = 'deadlock_timeout';
    FOREACH rel IN ARRAY rels LOOP
        PERFORM _snowflake.copy_stop_vacuum(rel);
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    RAISE lock_not_available USING MESSAGE = format('could not lock %s', rel),
        DETAIL = coalesce(_snowflake.lock_holders(rel), 'Its TOAST table is being vacuumed, or was until now.'),
        HINT = 'Let that end, or raise retries.';
END
$$;

-- A log goes with its trigger, and for that its table must be locked.
CREATE FUNCTION _snowflake.drop_work_tables(job _snowflake.job, doomed regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logged regclass[] := ARRAY(
        SELECT t.tgrelid FROM pg_depend d JOIN pg_trigger t ON t.oid = d.objid
        WHERE (d.classid, d.refclassid) = ('pg_trigger'::regclass, 'pg_class'::regclass)
          AND d.refobjid = ANY (doomed::oid[]));
BEGIN
    PERFORM _snowflake.stop_vacuum(doomed || logged);
    PERFORM _snowflake.lock(job, logged, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.drop_work_table(rel) FROM unnest(doomed) rel;
END
$$;

-- Drops what no recorded migration needs: after a swap or an abort, or when a table has been
-- dropped, has left its family or has changed hands.
CREATE FUNCTION _snowflake.drop_unused_work_tables(job _snowflake.job) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.drop_work_tables(job, ARRAY(
        SELECT w.rel FROM _snowflake.work_tables() w
        WHERE (w.source::text NOT IN (SELECT jsonb_array_elements_text(s.details->'sources') FROM _snowflake.state s
                                      WHERE s.method = 'copy') OR NOT _snowflake.owns(w.rel))
          AND w.source NOT IN (SELECT l.objid FROM pg_locks l  -- claimed, as in _snowflake.claimant()
                               JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
                               WHERE l.locktype = 'object' AND l.objsubid = 21326 AND l.pid <> pg_backend_pid())))
$$;
-- Tells, quickly enough to be asked under the swap's locks, whether anything that a plan was made
-- from has changed. It goes by the versions of catalog rows, so it holds only within one call.

CREATE FUNCTION _snowflake.stamped_objects(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT unnest(_snowflake.lock_set(m))::oid
                 UNION SELECT f.rel FROM unnest(m.family) f
                 UNION SELECT d.objid FROM unnest(m.dependants) d)
$$;

-- It covers the objects, whatever depends on them, and the names of what those refer to. pg_class
-- counts by its contents, since TRUNCATE and REFRESH give a row of it a new version.
CREATE FUNCTION _snowflake.catalog_stamp(objects oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    classes oid[] := '{pg_class,pg_constraint,pg_proc,pg_rewrite,pg_trigger,pg_policy,pg_attrdef,pg_type,
                       pg_statistic_ext,pg_publication_rel}'::regclass[];
    ids oid[] := objects;
BEGIN
    FOR depth IN 1..2 LOOP  -- a key's index is two steps from its table
        ids := ARRAY(SELECT unnest(ids)
                     UNION SELECT d.objid FROM pg_depend d
                     WHERE d.refclassid = ANY (classes) AND d.refobjid = ANY (ids)
                       AND (depth = 1 OR d.deptype = 'i' OR d.refclassid = 'pg_type'::regclass)
                     EXCEPT SELECT t.oid FROM pg_trigger t
                     WHERE t.tgrelid = ANY (objects) AND t.tgfoid = '_snowflake.log_change'::regproc);
    END LOOP;
    RETURN (SELECT concat(count(*), ':', sum(hashtextextended(item, 0))) FROM (
        SELECT unnest(ids)::text
        UNION ALL SELECT concat_ws(',', c.oid, c.relname, c.relnamespace::regnamespace, c.relowner, c.relacl, c.relam,
                                   c.reloptions, c.reltablespace, c.relpersistence, c.relrowsecurity,
                                   c.relforcerowsecurity, c.relreplident, c.relispopulated, c.relispartition)
                  FROM pg_class c WHERE c.oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', attrelid, attnum, xmin) FROM pg_attribute WHERE attrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_constraint WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_proc WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_rewrite WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_trigger WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_policy WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_type WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_statistic_ext WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', indexrelid, xmin) FROM pg_index WHERE indexrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', seqrelid, xmin) FROM pg_sequence WHERE seqrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', objoid, xmin) FROM pg_description WHERE objoid = ANY (ids)
        UNION ALL SELECT concat_ws(',', objoid, xmin) FROM pg_seclabel WHERE objoid = ANY (ids)
        UNION ALL SELECT concat_ws(',', d.objid, pg_describe_object(d.refclassid, d.refobjid, d.refobjsubid))
                  FROM pg_depend d WHERE d.classid = ANY (classes) AND d.objid = ANY (ids)) items(item));
END
$$;
-- The queries that convert rows. They run under the user's search path, which checks may rely on.

CREATE FUNCTION _snowflake.refuse_row(message text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE check_violation USING MESSAGE = message, HINT = 'Correct that, and run the migration again.';
END
$$;

-- The swap validates checks on empty tables, so each row is checked here.
CREATE FUNCTION _snowflake.copy_checks_sql(rel regclass, changes _snowflake.column_change[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on AS $$
    SELECT string_agg(
        format('CASE WHEN (%s) IS FALSE THEN _snowflake.refuse_row(%L) ELSE true END', pg_get_expr(k.conbin, rel),
               format('a row of %s would violate check constraint "%s" after the migration', rel, k.conname)),
        ' AND ' ORDER BY k.conname)
    FROM pg_constraint k
    WHERE k.conrelid = rel AND k.contype = 'c' AND k.convalidated
      AND (0::int2 || ARRAY(SELECT c.attnum FROM unnest(changes) c)) && k.conkey
$$;

-- A cast would make 7 of 007. The review refuses such text, and this does for rows that are written later.
CREATE FUNCTION _snowflake.spelling_check_sql(f _snowflake.member, kind text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CASE WHEN %s COLLATE pg_catalog."C" OPERATOR(pg_catalog.<>) %s '
                  'THEN _snowflake.refuse_row(%L) ELSE true END', spelt,
                  _snowflake.cast_sql(_snowflake.cast_sql(spelt, 'text', 'int8', f.is_array), 'int8', 'text',
                                      f.is_array),
                  format('a value of %s would not stay the same as a bigint', _snowflake.column_name(f.rel, f.col)))
    FROM format('CASE WHEN %s THEN ' || CASE WHEN f.stays_text AND NOT f.is_array THEN 'nullif(%s, '''')' ELSE '%s' END
                || ' END', coalesce(_snowflake.condition_sql(f), 'true'),
                _snowflake.cast_sql(quote_ident(f.col), f.base_type, 'text', f.is_array)) spelt
    WHERE f.changes AND _snowflake.type_class(f.base_type) = 'text'
      AND CASE WHEN f.remaps THEN kind IN ('integer', 'digits') ELSE NOT f.stays_text END
$$;

-- `columns` are those of the migrated table, as copy_columns() gives them. `changes` are this table's, and
-- `old_row_checks` is a condition on its present columns. Checks may read a virtual column, which is stored as NULL.
CREATE FUNCTION _snowflake.copy_query(source regclass, columns jsonb, changes _snowflake.column_change[],
    old_row_checks text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('SELECT ctid%s FROM (SELECT ctid, tableoid%s FROM ONLY %s%s) %I%s',
                      string_agg(format(CASE WHEN n.is_stored THEN ', %I' ELSE ', NULL::%2$s AS %1$I' END, n.name,
                                        n.type), '' ORDER BY n.attnum),
                      string_agg(format(', (%s)::%s AS %I',
                                        coalesce(c.new_value, quote_ident(old.col), quote_ident(n.name)), n.type,
                                        n.name), '' ORDER BY n.attnum) FILTER (WHERE NOT n.is_dropped),
                      source, ' WHERE ' || old_row_checks, (SELECT r.relname FROM pg_class r WHERE r.oid = source),
                      ' WHERE ' || _snowflake.copy_checks_sql(source, changes))
        FROM jsonb_to_recordset(columns) n(attnum smallint, name name, type text, is_dropped boolean, is_stored boolean)
        LEFT JOIN unnest(changes) c ON c.attnum = n.attnum
        LEFT JOIN unnest(changes) old ON old.keep_old_as = n.name);
END
$$;

CREATE FUNCTION _snowflake.copy_columns(rel regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_agg(jsonb_build_object(
                'attnum', a.attnum, 'name', a.attname, 'is_dropped', a.attisdropped,
                'is_stored', NOT a.attisdropped AND a.attgenerated <> 'v',
                'type', CASE WHEN a.attisdropped THEN '_snowflake.dropped_column'
                             ELSE format_type(a.atttypid, a.atttypmod) END))
            FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0);
END
$$;

-- Keys that appear after the map was filled get IDs from the generator, as later rows will.
CREATE FUNCTION _snowflake.new_keys_query(k _snowflake.key, rows text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'SELECT old_id, _snowflake.nextval(%L) FROM (SELECT DISTINCT %2$s AS old_id FROM %3$s '
        'WHERE k.%4$I IS NOT NULL AND _snowflake.look_up(%5$L, %2$s, -1::pg_catalog.int8) < 0) unknown',
        k.layout, _snowflake.old_id_sql(k, k.col), rows, k.col, k.map)
$$;

CREATE FUNCTION _snowflake.key_sources(m _snowflake.migration) RETURNS _snowflake.key_source[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(f.rel, k.tbl, a.attnum,
                   _snowflake.new_keys_query(k, format('%s l JOIN ONLY %s k ON k.ctid = l.new_row AND l.ctid >= $1',
                                                       _snowflake.work_table_name('log', f.rel), f.rel)),
                   _snowflake.new_keys_query(k, format('ONLY %s k', f.rel)))::_snowflake.key_source
        FROM _snowflake.mapped_keys(m) k JOIN unnest(m.family) f ON f.key_number = k.number AND f.is_key
        JOIN pg_class c ON c.oid = f.rel AND c.relkind = 'r'
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col))
$$;
-- What the plan says of the copy method.

CREATE FUNCTION _snowflake.copy_sources(m _snowflake.migration) RETURNS _snowflake.copy_source[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(
        SELECT ROW(s.rel, s.rel::text, s.is_view, s.key_numbers, NULL, NULL)::_snowflake.copy_source
        FROM (SELECT x.rel, false, array_agg(DISTINCT number)
              FROM unnest(m.changes) x JOIN pg_class c ON c.oid = x.rel AND c.relkind = 'r',
                   unnest(x.key_numbers) number
              GROUP BY x.rel
              UNION ALL
              SELECT d.rel, true, d.key_numbers FROM unnest(m.dependants) d WHERE d.contents = 'keep')
             s(rel, is_view, key_numbers)
        ORDER BY s.is_view, s.rel)
$$;

-- Equality is all that a change of values is sure to keep, and a copy cannot check an exclusion.
CREATE FUNCTION _snowflake.exclusion_may_break(constraint_id oid, changes _snowflake.column_change[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_constraint k JOIN pg_index i ON i.indexrelid = k.conindid
        JOIN unnest(changes) c ON c.rel = k.conrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
        WHERE k.oid = constraint_id
          AND (c.remaps OR _snowflake.type_class(_snowflake.element_type(a.atttypid)) <> 'integer')
          AND (EXISTS (SELECT FROM unnest(k.conkey, k.conexclop) e(attnum, operator)
                       JOIN pg_operator o ON o.oid = e.operator
                       WHERE e.attnum = c.attnum AND o.oprname NOT IN ('=', '<>'))
               OR EXISTS (SELECT FROM pg_depend d  -- which it has for a column in an expression or a predicate
                          WHERE (d.classid, d.objid, d.refobjid, d.refobjsubid)
                              = ('pg_class'::regclass, i.indexrelid, c.rel, c.attnum))))
$$;

-- Why a remapping may part values that a foreign key takes for equal, or join those that an exclusion
-- constraint takes for different. A map compares text by its bytes, and UUIDs by their value.
CREATE FUNCTION _snowflake.equality_fault(f _snowflake.member, kind text, is_foreign_key boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN f.when_value IS NOT NULL THEN 'only some rows of one of its columns are remapped'
                WHEN kind = 'text' AND NOT c.collisdeterministic THEN 'its collation takes different keys for equal'
                WHEN kind = 'uuid' AND _snowflake.type_class(f.base_type) = 'text' AND NOT is_foreign_key
                    THEN 'two spellings of a UUID would get the same ID' END
    FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation
    WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum)
$$;

CREATE FUNCTION _snowflake.copy_blockers(m _snowflake.migration) RETURNS TABLE (object text, fault text, keys int[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.name, fault, s.key_numbers
    FROM unnest(_snowflake.copy_sources(m)) s JOIN pg_class c ON c.oid = s.rel JOIN pg_am am ON am.oid = c.relam,
         unnest(ARRAY[
             CASE WHEN c.relpersistence = 't' THEN 'it is temporary' END,
             CASE WHEN am.amname <> 'heap' THEN format('it uses the access method %I', am.amname) END,
             (SELECT format('its index %s is invalid, and so cannot be built for the copy (drop it or REINDEX it)',
                            min(i.indexrelid::regclass::text))
              FROM pg_index i WHERE i.indrelid = c.oid AND NOT i.indisvalid HAVING count(*) > 0)]) fault
    WHERE fault IS NOT NULL
    UNION ALL
    SELECT d.object, 'it compares the key by more than equality, so new values could violate it', d.key_numbers
    FROM unnest(m.dependants) d WHERE d.kind = 'exclusion' AND _snowflake.exclusion_may_break(d.objid, m.changes)
    UNION ALL
    SELECT d.object, fault || ', and the swap cannot check it again', array_agg(DISTINCT f.key_number)
    FROM unnest(m.dependants) d JOIN pg_constraint k ON k.oid = d.objid
    CROSS JOIN LATERAL (SELECT k.conrelid, unnest(k.conkey)
                        UNION SELECT k.confrelid, unnest(k.confkey)) part(rel, attnum)
    JOIN unnest(m.family) f ON (f.rel, f.attnum) = (part.rel, part.attnum)
    JOIN unnest((m.job).keys) key ON key.number = f.key_number,
    _snowflake.equality_fault(f, key.kind, k.contype = 'f') fault
    WHERE d.classid = 'pg_constraint'::regclass AND (k.contype = 'f' OR k.conexclop IS NOT NULL) AND f.remaps
      AND fault IS NOT NULL
    GROUP BY d.object, fault
    UNION ALL
    SELECT _snowflake.column_name(f.rel, f.col), 'it joins a key that was renumbered earlier', ARRAY[f.key_number]
    FROM unnest(m.family) f WHERE f.is_late AND f.remaps AND f.is_root
$$;

CREATE FUNCTION _snowflake.copy_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'cannot_copy', b.object, b.fault || '; snowflake_migrate() can migrate it offline', NULL, b.keys
    FROM _snowflake.copy_blockers(m) b
$$;

CREATE FUNCTION _snowflake.copy_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan _snowflake.copy_plan := _snowflake.copy_plan_of(m);
    name text := _snowflake.job_name(m.job);
BEGIN
    RETURN QUERY
    SELECT code, object, action, lock, bytes, NULL::text[], NULL::oid, false FROM (
        SELECT 1, 'rehearse', name, 'try the swap on emptied tables, and roll it back', 'ACCESS EXCLUSIVE, briefly',
               NULL::bigint WHERE plan.sources <> '{}'
        UNION ALL
        SELECT 2, 'log', s.name, 'start to log the rows that are written', 'SHARE ROW EXCLUSIVE, briefly', NULL
        FROM unnest(plan.sources) s WHERE NOT s.is_view
        UNION ALL
        SELECT 3, 'map', _snowflake.column_name(k.tbl, k.col), 'give each row a new ID', 'ACCESS SHARE',
               _snowflake.tree_bytes(k.tbl) FROM _snowflake.mapped_keys(m) k
        UNION ALL
        SELECT 4, 'copy', s.name, 'copy it with the new types, and index the copy',
               CASE WHEN s.is_view THEN 'SHARE UPDATE EXCLUSIVE, until the swap' ELSE 'ACCESS SHARE' END,
               pg_total_relation_size(s.rel) FROM unnest(plan.sources) s
        UNION ALL
        SELECT 5, 'lock', name, format(
                   'apply the log, wait for older transactions, and lock for the swap (%s at a time, %s retries), '
                   'whose next steps run on emptied tables', (m.job).lock_timeout, (m.job).retries),
               'ACCESS EXCLUSIVE, briefly', NULL
        ORDER BY 1, 3) s(place, code, object, action, lock, bytes);
    RETURN QUERY SELECT s.code, s.object, s.action, s.lock, NULL::bigint, s.statements, s.owner, s.as_owner
                 FROM unnest(plan.drop_steps || plan.alter_steps) s;
    RETURN QUERY SELECT 'exchange', s.name, 'give it the storage of its copy', 'ACCESS EXCLUSIVE', NULL::bigint,
                        NULL::text[], NULL::oid, false FROM unnest(plan.sources) s;
    RETURN QUERY SELECT * FROM unnest(plan.last_steps);
    RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.activation_steps(k) s
                 WHERE (m.job).activate AND NOT k.generates;
    RETURN QUERY SELECT s.* FROM unnest(m.dependants) d, _snowflake.fill_contents_step(d.rel, NULL) s
                 WHERE d.contents = 'refresh';
    RETURN QUERY SELECT * FROM _snowflake.analyze_steps(m.changes);
END
$$;
-- The copy method's part of a key's record. It holds names and options, never SQL, since the next
-- call may have more rights than the role that could write to it.
--
--   details.run         the same for all keys of one migration
--   details.options     those that the first call gave, and that later ones must keep
--   details.sources     the OIDs whose work tables are in use
--   details.after_swap  {tables, views} that are yet to be analyzed or refreshed

CREATE FUNCTION _snowflake.kept_options(request _snowflake.request) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'time_from', request.time_from, 'time_zone', request.time_zone, 'keep_old_as', request.keep_old_as,
        'layout', request.layout, 'worker', request.worker, 'renumber', request.renumber))
$$;

-- The records of every migration that is under way, or not tidied up, on one of these tables.
CREATE FUNCTION _snowflake.copy_records(tables regclass[]) RETURNS SETOF _snowflake.state
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.state s
    WHERE s.method = 'copy' AND s.details->'run' IN (
        SELECT t.details->'run' FROM _snowflake.state t WHERE t.method = 'copy' AND t.tbl IN (SELECT unnest(tables)))
$$;

-- The references that the first call named, as entries of "also".
CREATE FUNCTION _snowflake.pending_references(keys _snowflake.table_column[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT ARRAY(
        SELECT format('%s.%I -> %s', r.rel, r.col, k.rel)
               || coalesce(' when ' || quote_ident(r.when_col) || ' = '''
                           || replace(r.when_value, '''', '''''') || '''', '')
        FROM unnest(keys) k, unnest(_snowflake.recorded_references(_snowflake.record_of(k.rel, k.col))) r
        WHERE r.is_new)
$$;

-- A request with the options that its migration started with.
CREATE FUNCTION _snowflake.resumed_request(request _snowflake.request, keys _snowflake.table_column[], started jsonb)
RETURNS _snowflake.request LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pending jsonb := _snowflake.record_of((keys[1]).rel, (keys[1]).col)->'pending';
    differing text := (
        SELECT string_agg(o.key, ', ') FROM jsonb_each(_snowflake.kept_options(request)) o
        WHERE o.value IS DISTINCT FROM coalesce(started->o.key, pending->o.key));
BEGIN
    IF differing IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started with another value for %s', (keys[1]).rel, differing),
            HINT = 'Leave that out to resume it, or abort it and start again.';
    END IF;
    request := jsonb_populate_record(request, _snowflake.kept_options(jsonb_populate_record(request, started)));
    request.also := _snowflake.pending_references(keys) || request.also;
    request.bad_time := coalesce(request.bad_time, pending->>'bad_time');
    request.accept := request.accept || ARRAY(SELECT jsonb_array_elements_text(pending->'accept'));
    request.lock_timeout := coalesce(request.lock_timeout, pending->>'lock_timeout');
    request.retries := coalesce(request.retries, (pending->>'retries')::int);
    request.activate := request.activate AND (pending->>'activate')::boolean IS NOT FALSE;
    RETURN request;
END
$$;

-- A text key's rows decide whether it keeps its values, and one that is written meanwhile must not.
CREATE FUNCTION _snowflake.require_same_change(k _snowflake.key) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    started text := _snowflake.record_of(k.tbl, k.col)->'pending'->>'change';
BEGIN
    IF started <> k.change THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started to %s it, and would now %s it',
                             _snowflake.column_name(k.tbl, k.col), started, k.change),
            DETAIL = 'A key keeps its values only if all of them are integers.',
            HINT = 'Correct its rows and run this again, or abort the migration and start again.';
    END IF;
END
$$;

-- The job of a call, and its details. Naming one table of a migration resumes all of it.
CREATE FUNCTION _snowflake.copy_job(request _snowflake.request, OUT job _snowflake.job, OUT details jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked _snowflake.table_column[] := _snowflake.requested_columns(request);
    pending record;
BEGIN
    SELECT array_agg(ROW(s.tbl, s.key)::_snowflake.table_column ORDER BY s.tbl::text COLLATE "C") AS keys,
           array_agg(s.tbl) AS tables, count(DISTINCT s.details->'run') AS runs, (array_agg(s.details))[1] AS details
    INTO pending FROM _snowflake.copy_records(ARRAY(SELECT c.rel FROM unnest(asked) c)) s WHERE s.record ? 'pending';
    IF pending.runs > 1 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'these tables belong to different online migrations',
            HINT = 'Resume or abort each by itself; snowflake_migrations has the commands.';
    ELSIF pending.runs = 1 THEN
        request := _snowflake.resumed_request(request, pending.keys, pending.details->'options');
        asked := pending.keys || ARRAY(SELECT c FROM unnest(asked) c WHERE c <> ALL (pending.keys)
                                       AND (request.key IS NOT NULL OR c.rel <> ALL (pending.tables)));
    END IF;
    request.renumber := _snowflake.asks_to_renumber(request);
    job := _snowflake.job_for(request, asked);
    PERFORM _snowflake.require_same_change(k) FROM unnest(job.keys) k WHERE pending.runs = 1;
    PERFORM _snowflake.check_activation(job);
    job.keys := ARRAY(
        SELECT jsonb_populate_record(k, jsonb_build_object('map', _snowflake.work_table_name('ids' || a.attnum, k.tbl)))
        FROM unnest(job.keys) k LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col) ORDER BY k.number);
    details := jsonb_build_object('run', coalesce(pending.details->>'run', gen_random_uuid()::text),
                                  'options', _snowflake.kept_options(request));
END
$$;

CREATE FUNCTION _snowflake.resume_command(tbl regclass, key name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CALL %s(ARRAY[%L]::regclass[], key => %L)',
                  _snowflake.public_name('snowflake_migrate_online'), tbl, key)
$$;

-- Keys that an earlier call recorded, and that are left out now, are forgotten.
CREATE FUNCTION _snowflake.copy_save(plan _snowflake.copy_plan, shared jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job := (plan.m).job;
BEGIN
    PERFORM _snowflake.forget(_snowflake.recorded_job(array_agg(ROW(s.tbl, s.key)::_snowflake.table_column)))
    FROM _snowflake.state s WHERE s.details->'run' = shared->'run' AND s.record ? 'pending' HAVING count(*) > 0;
    PERFORM _snowflake.save(job, 'copy');
    UPDATE _snowflake.state s
    SET next_command = _snowflake.resume_command(s.tbl, s.key),
        details = shared || jsonb_build_object('sources', k.tbl::oid || used.sources)
    FROM unnest(job.keys) k LEFT JOIN (
        SELECT number, array_agg(x.rel::oid) AS sources FROM unnest(plan.sources) x, unnest(x.key_numbers) number
        GROUP BY number) used USING (number)
    WHERE (s.tbl, s.key) = (k.tbl, k.col);
END
$$;

CREATE FUNCTION _snowflake.copy_record_progress(job _snowflake.job, new_phase text, done bigint, total bigint)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE _snowflake.state s
    SET phase = new_phase, rows_done = done, rows_total = total, updated_at = clock_timestamp()
    FROM unnest(job.keys) k WHERE (s.tbl, s.key) = (k.tbl, k.col)
$$;

-- Whether it aborted a migration. With or without one, it drops the work tables that none needs.
CREATE FUNCTION _snowflake.copy_abort(tbl regclass, key name, lock_timeout text, retries int) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys _snowflake.table_column[];
    job _snowflake.job;
BEGIN
    PERFORM _snowflake.check_lock_options(lock_timeout, retries);
    PERFORM _snowflake.check_table(tbl, key), _snowflake.claim(ARRAY[tbl], false) WHERE tbl IS NOT NULL;
    keys := ARRAY(SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.copy_records(ARRAY[tbl]) s
                  WHERE s.record ? 'pending');
    job := _snowflake.recorded_job(keys);
    IF cardinality(keys) > 0 THEN
        PERFORM _snowflake.claim(ARRAY(SELECT k.rel FROM unnest(keys) k), false);
        PERFORM _snowflake.forget(job);
    END IF;
    job.lock_timeout := coalesce(lock_timeout, job.lock_timeout, '100ms');
    job.retries := coalesce(retries, job.retries, 200);
    PERFORM _snowflake.drop_unused_work_tables(job);
    IF cardinality(keys) > 0 THEN
        RAISE NOTICE 'aborted the online migration of %', _snowflake.job_name(job);
    END IF;
    RETURN cardinality(keys) > 0;
END
$$;
-- Makes the plan, and the work tables that it needs.

-- Takes the one-call method's steps, without those that read or write rows.
CREATE FUNCTION _snowflake.copy_plan_of(m _snowflake.migration) RETURNS _snowflake.copy_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    plan _snowflake.copy_plan;
    steps _snowflake.step[];
BEGIN
    plan.m := m;
    plan.locks := _snowflake.lock_set(m);
    plan.sources := _snowflake.copy_sources(m);
    m.dependants := ARRAY(
        SELECT CASE WHEN d.kind <> 'foreign key' OR plan.sources = '{}' THEN d
               ELSE jsonb_populate_record(d, jsonb_build_object('create_sql', ARRAY(
                   SELECT format('SELECT _snowflake.add_proven_key(%L)', s) FROM unnest(d.create_sql) s))) END
        FROM unnest(m.dependants) d);
    steps := ARRAY(SELECT s FROM _snowflake.change_steps(m) s);
    plan.drop_steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.code = 'drop');
    plan.alter_steps := ARRAY(
        SELECT s FROM unnest(steps) s
        WHERE s.code NOT IN ('drop', 'row_security', 'map', 'drop_map', 'save_contents', 'fill_contents', 'refresh',
                             'analyze', 'next_old_key'));
    plan.last_steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.code IN ('row_security', 'next_old_key')
                             AND EXISTS (SELECT FROM unnest(steps) x WHERE x.code = 'next_old_key'));
    RETURN plan;
END
$$;

-- A map that someone has emptied is made again, and so is every copy that used it. pg_upgrade leaves out the
-- index of a map that is yet to be filled.
CREATE FUNCTION _snowflake.copy_make_maps(m _snowflake.migration) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.drop_work_table(c.oid)
    FROM _snowflake.mapped_keys(m) k JOIN pg_class c ON c.oid = to_regclass(k.map)
    WHERE NOT c.relispopulated OR NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid)
       OR _snowflake.base_type(c.oid, 'old_id') <> _snowflake.kind_type(k.kind);
    RETURN ARRAY(SELECT coalesce(to_regclass(k.map),
                                 _snowflake.copy_create_map(k.tbl, a.attnum, _snowflake.kind_type(k.kind)))
                 FROM _snowflake.mapped_keys(m) k JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col));
END
$$;

-- Checks the job, records it and plans it. The stamp is taken before the definitions are read, so a
-- change in between is noticed too.
CREATE FUNCTION _snowflake.copy_review(request _snowflake.request, INOUT run _snowflake.copy_run,
    OUT plan _snowflake.copy_plan)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    asked record;
    m _snowflake.migration;
    maps oid[];
    watched oid[];
    stamp text;
BEGIN
    SELECT * INTO asked FROM _snowflake.copy_job(request);
    m := _snowflake.discover(asked.job, with_sql => false);
    run := _snowflake.copy_claim(run, ARRAY(SELECT f.rel FROM unnest(m.family) f WHERE f.changes OR f.is_key));
    PERFORM _snowflake.lock(m.job, run.claimed, 'ACCESS SHARE');
    maps := _snowflake.copy_make_maps(m);
    watched := _snowflake.stamped_objects(m);
    stamp := _snowflake.catalog_stamp(watched);
    plan := _snowflake.copy_plan_of(_snowflake.review(asked.job, _snowflake.method_findings(asked.job)));
    plan.key_sources := _snowflake.key_sources(plan.m);
    SELECT maps, watched, stamp INTO plan.maps, plan.watched, plan.stamp;
    PERFORM _snowflake.copy_save(plan, asked.details);
    run.stage := CASE WHEN cardinality(((plan.m).job).keys) = 0 THEN 'tidy' ELSE 'rehearse' END;
END
$$;

-- Claims, until the call ends, those of the tables that are the caller's and are not claimed yet.
CREATE FUNCTION _snowflake.copy_claim(run _snowflake.copy_run, tables regclass[]) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    tables := ARRAY(SELECT c.oid FROM pg_class c
                    WHERE c.oid IN (SELECT unnest(tables) EXCEPT SELECT unnest(run.claimed))
                      AND c.relkind IN ('r', 'p') AND _snowflake.owns(c.oid));
    PERFORM _snowflake.claim(tables, true);
    run.claimed := run.claimed || tables;
    RETURN run;
END
$$;

-- Runs the first half of the swap and rolls it back. That shows, before any row is copied, that
-- every dependant can be made again, and what shape each table will have.
CREATE FUNCTION _snowflake.copy_rehearse(plan _snowflake.copy_plan)
RETURNS TABLE (rel regclass, shape bigint, columns jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.copy_lock(plan, '{}');
    PERFORM _snowflake.copy_alter_empty(plan);
    RETURN QUERY SELECT s.rel, _snowflake.copy_note_shape(s.rel, s.name::regclass),
                        _snowflake.copy_columns(s.name::regclass)
                 FROM unnest(plan.sources) s;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END
$$;

-- The columns' versions count, because a copy that was filled while two had changed names is wrong.
CREATE FUNCTION _snowflake.copy_design(plan _snowflake.copy_plan) RETURNS _snowflake.copy_source[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(s.rel, s.name, s.is_view, s.key_numbers, hashtextextended(concat_ws(
                       ',', r.shape, conversion,
                       ARRAY(SELECT a.xmin FROM pg_attribute a WHERE a.attrelid = s.rel ORDER BY a.attnum),
                       ARRAY(SELECT to_regclass(k.map)::oid FROM unnest(((plan.m).job).keys) k
                             WHERE k.number = ANY (s.key_numbers) ORDER BY 1)), 0), conversion)::_snowflake.copy_source
        FROM unnest(plan.sources) s JOIN _snowflake.copy_rehearse(plan) r USING (rel)
        LEFT JOIN (SELECT c.rel, array_agg(c) AS changes FROM unnest((plan.m).changes) c GROUP BY c.rel) c USING (rel)
        LEFT JOIN (SELECT f.rel, string_agg(DISTINCT _snowflake.spelling_check_sql(f, k.kind), ' AND ') AS checks
                   FROM unnest((plan.m).family) f JOIN unnest(((plan.m).job).keys) k ON k.number = f.key_number
                   GROUP BY f.rel) spelling USING (rel),
        _snowflake.copy_query(s.rel, r.columns, c.changes, spelling.checks) conversion
        ORDER BY s.is_view, s.rel);
END
$$;

-- Keeps each copy that can be carried on, and makes the others anew. Returns the sources, designed.
CREATE FUNCTION _snowflake.copy_prepare(plan _snowflake.copy_plan) RETURNS _snowflake.copy_source[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET default_tablespace = '' AS $$
DECLARE
    sources _snowflake.copy_source[] := CASE WHEN plan.sources = '{}' THEN '{}' ELSE _snowflake.copy_design(plan) END;
    wanted regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s
                               WHERE (_snowflake.copy_status(s.rel)).design IS DISTINCT FROM s.design);
    outdated regclass[] := ARRAY(SELECT w.rel FROM _snowflake.work_tables() w
                                 WHERE w.source = ANY (wanted::oid[]) AND w.purpose IN ('copy', 'log', 'places'));
BEGIN
    PERFORM _snowflake.copy_create(rel) FROM unnest(wanted) rel
    WHERE rel NOT IN (SELECT w.source FROM _snowflake.work_tables() w WHERE w.rel = ANY (outdated));
    PERFORM _snowflake.drop_unused_work_tables(_snowflake.one_try((plan.m).job));
    PERFORM _snowflake.drop_work_tables(_snowflake.one_try((plan.m).job), outdated);
    PERFORM _snowflake.copy_create(rel) FROM unnest(wanted) rel
    WHERE to_regclass(_snowflake.work_table_name('copy', rel)) IS NULL;
    RETURN sources;
END
$$;
-- The stages that fill the copies and keep them in step. Each call is one transaction.

-- A stage that cannot get its locks is tried again by copy_next().
CREATE FUNCTION _snowflake.one_try(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.retries := 0;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.copied_tables(plan _snowflake.copy_plan) RETURNS _snowflake.copy_source[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT s FROM unnest(plan.sources) s WHERE NOT s.is_view)
$$;

-- One round on some sources, which also copies up to `pages` more of each. Returns the number of
-- changes applied. It is STABLE so that all of it uses one snapshot: then a row's parent is always in
-- the map, and the copies agree with each other.
CREATE FUNCTION _snowflake.copy_sync(plan _snowflake.copy_plan, sources _snowflake.copy_source[], pages bigint,
    recount boolean)
RETURNS bigint LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_nestloop = on
SET enable_tidscan = on SET row_security = off SET standard_conforming_strings = on SET array_nulls = on
SET transform_null_equals = off SET xmloption = content AS $$
DECLARE
    path text := _snowflake.user_path((plan.m).job);
    keys _snowflake.key_source;
    source _snowflake.copy_source;
    changes bigint := 0;
BEGIN
    FOREACH keys IN ARRAY plan.key_sources LOOP
        PERFORM _snowflake.copy_add_ids(
            keys.key_table, keys.key_attnum, CASE WHEN c.is_stale THEN keys.whole_query ELSE keys.logged_query END,
            c.log_start)
        FROM _snowflake.copy_status(keys.rel) c;
    END LOOP;
    FOREACH source IN ARRAY sources LOOP
        changes := changes + _snowflake.copy_round(source.rel, source.query, pages, recount, path);
    END LOOP;
    RETURN changes;
END
$$;

-- Locks come before the snapshot, which a TRUNCATE in between would otherwise leave behind.
CREATE FUNCTION _snowflake.copy_read(plan _snowflake.copy_plan, sources _snowflake.copy_source[], pages bigint,
    recount boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            ARRAY(SELECT s.rel FROM unnest(sources) s WHERE NOT s.is_view
                                  UNION SELECT k.rel FROM unnest(plan.key_sources) k), 'ACCESS SHARE');
    RETURN _snowflake.copy_sync(plan, sources, pages, recount);
END
$$;

CREATE FUNCTION _snowflake.copy_start_log(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    rows bigint;
BEGIN
    IF source.rel IS NULL THEN
        RETURN _snowflake.copy_enter(run, 'map');
    END IF;
    rows := _snowflake.estimate_rows(source.rel);
    IF NOT source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.stop_vacuum(ARRAY[source.rel]);
        PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), ARRAY[source.rel], 'SHARE ROW EXCLUSIVE');
        PERFORM _snowflake.copy_watch(source.rel, source.design);
    END IF;
    run.source_rows[run.place] := rows;
    run.place := run.place + 1;
    RETURN run;
END
$$;

CREATE FUNCTION _snowflake.unbuilt_indexes(work_table text) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT i.indexrelid FROM pg_index i
                 WHERE i.indrelid = work_table::regclass AND NOT i.indisvalid ORDER BY 1)
$$;

CREATE FUNCTION _snowflake.build_index(job _snowflake.job, source regclass, index regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.step_of(
        'index', 'an index of ' || source::text, 'build it', ARRAY['REINDEX INDEX ' || index::text],
        _snowflake.owner_of(index)) s))
$$;

-- Fills one map, with one sort. All of its IDs lie in ticks before the present, and so below any that
-- the generator gives to later keys. A map from an earlier call only gets the keys that it lacks.
CREATE FUNCTION _snowflake.copy_fill_map(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET row_security = off
SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := (SELECT x FROM _snowflake.mapped_keys(plan.m) x OFFSET run.place - 1 LIMIT 1);
    col smallint := (SELECT a.attnum FROM pg_attribute a WHERE (a.attrelid, a.attname) = (k.tbl, k.col));
    present timestamptz := clock_timestamp();
    is_filled boolean;
BEGIN
    IF k.number IS NULL THEN
        RETURN _snowflake.copy_enter(run, 'fill');
    END IF;
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), ARRAY(SELECT _snowflake.table_tree(k.tbl)),
                            'ACCESS SHARE');
    SELECT r.has_rows INTO is_filled
    FROM _snowflake.run_on_all_rows(format('SELECT EXISTS (SELECT FROM %s)', k.map)) r(has_rows boolean);
    IF NOT is_filled AND run.is_map_new IS NOT TRUE THEN
        RAISE NOTICE 'giving each row of % its new ID', k.tbl;
        PERFORM _snowflake.copy_add_ids(k.tbl, col, format(
            'SELECT * FROM (%s OFFSET 0) ids WHERE new_id >= 0 OR _snowflake.refuse_row(%L)',
            _snowflake.map_query(k, present, present),
            format('%s has more rows than fit between the layout''s epoch and now', k.tbl)));
        PERFORM _snowflake.build_index((plan.m).job, k.tbl, index) FROM unnest(_snowflake.unbuilt_indexes(k.map)) index;
        run.is_map_new := true;
        RETURN run;  -- only committed rows may be cached
    END IF;
    PERFORM _snowflake.keep_map(k.map::regclass);
    PERFORM _snowflake.copy_add_ids(s.key_table, s.key_attnum, s.whole_query) FROM unnest(plan.key_sources) s
    WHERE (s.key_table, s.key_attnum) = (k.tbl, col) AND run.is_map_new IS NOT TRUE;
    SELECT run.place + 1, false INTO run.place, run.is_map_new;
    RETURN run;
END
$$;

-- About batch_size rows, and at most 256 MB with their TOAST values.
CREATE FUNCTION _snowflake.batch_pages(rel regclass, rows bigint, batch_rows int) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest(1, pg_relation_size(rel) / current_setting('block_size')::int
                       * least(batch_rows::float8 / greatest(rows, 1),
                               2 ^ 28 / greatest(pg_table_size(rel), 1)))::bigint
$$;

-- One batch of one source. A materialized view comes last, and is not refreshed from here on.
CREATE FUNCTION _snowflake.copy_fill(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    total bigint := (SELECT coalesce(sum(n), 0) FROM unnest(run.source_rows) n);
    reported_at timestamptz := (run.pace).reported_at;
    before record;
    after record;
BEGIN
    IF source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.copy_watch(source.rel, source.design);
    END IF;
    SELECT * INTO before FROM _snowflake.copy_status(source.rel);
    PERFORM _snowflake.copy_read(plan, ARRAY[source],
                                 _snowflake.batch_pages(source.rel, run.source_rows[run.place], (run.pace).batch_rows));
    SELECT * INTO after FROM _snowflake.copy_status(source.rel);
    total := greatest(total, run.rows_before + after.rows + 1);
    run.pace := _snowflake.report_progress(run.pace, run.rows_before + before.rows,
                                           run.rows_before + after.rows, total);
    IF (run.pace).reported_at > reported_at THEN
        PERFORM _snowflake.copy_record_progress((plan.m).job, 'copy', run.rows_before + after.rows, total);
    END IF;
    IF after.pages_left = 0 THEN
        SELECT run.rows_before + after.rows, 'index' INTO run.rows_before, run.stage;
    END IF;
    RETURN run;
END
$$;

-- Builds one index of the source in hand. The last round left its copy as the table once was, so a
-- unique index holds.
CREATE FUNCTION _snowflake.copy_index(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    unbuilt regclass[] := _snowflake.unbuilt_indexes(_snowflake.work_table_name('copy', source.rel));
BEGIN
    IF cardinality(unbuilt) > 0 AND pg_relation_size(source.rel) > 64 * 1024 * 1024 THEN
        RAISE NOTICE 'indexing the copy of %: % to go', source.rel, cardinality(unbuilt);
    END IF;
    PERFORM _snowflake.build_index((plan.m).job, source.rel, unbuilt[1]) WHERE cardinality(unbuilt) > 0;
    IF cardinality(unbuilt) <= 1 THEN
        SELECT run.place + 1, 'fill' INTO run.place, run.stage;
    END IF;
    RETURN run;
END
$$;

-- A copy that is made again must go back through the wait for older snapshots, which would find it
-- empty. After three such returns a small one is let pass, or frequent TRUNCATEs would never let it end.
CREATE FUNCTION _snowflake.must_refill(plan _snowflake.copy_plan, run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(run.refills, 0) < 3
       AND EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).is_stale)
$$;

-- Applies the logs, until a round is short enough to run under the swap's locks.
CREATE FUNCTION _snowflake.copy_catch_up(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began_at timestamptz := clock_timestamp();
    short interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '100 ms') / 2;
BEGIN
    IF _snowflake.must_refill(plan, run) THEN
        run.refills := coalesce(run.refills, 0) + 1;
        RETURN _snowflake.copy_enter(run, 'fill');
    END IF;
    run.last_changes := _snowflake.copy_read(plan, _snowflake.copied_tables(plan), 16,
                                             recount => run.stage = 'recount');
    IF EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).pages_left > 0) THEN
        RETURN _snowflake.copy_enter(run, 'fill');  -- a table was truncated or rewritten
    ELSIF run.stage = 'recount' THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    ELSIF run.last_changes <= 100 OR run.last_changes >= run.least_changes AND clock_timestamp() - began_at < short THEN
        RETURN _snowflake.copy_enter(run, CASE WHEN run.awaited = '{}' THEN 'swap' ELSE 'wait' END);
    END IF;
    run.slow_rounds := CASE WHEN run.last_changes >= run.least_changes THEN run.slow_rounds + 1 ELSE 0 END;
    run.least_changes := least(run.least_changes, run.last_changes);
    IF run.slow_rounds >= 10 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('writes to the tables of %s outrun the migration', _snowflake.job_name((plan.m).job)),
            DETAIL = format('The last round applied %s changes in %s, and the swap must take less than %s.',
                            run.last_changes, date_trunc('milliseconds', clock_timestamp() - began_at), short),
            HINT = 'Run it again when there are fewer writes, or with a higher lock_timeout; the copies are kept.';
    END IF;
    RETURN run;
END
$$;

-- A snapshot from before the copies had caught up would find old rows, or none, after the swap.
CREATE FUNCTION _snowflake.copy_wait(run _snowflake.copy_run) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.awaited := ARRAY(SELECT t FROM unnest(_snowflake.older_transactions('{}')) t
                         WHERE run.awaited IS NULL OR t = ANY (run.awaited));
    run.noticed_at := coalesce(run.noticed_at, clock_timestamp());
    IF run.awaited <> '{}' AND clock_timestamp() > run.noticed_at + interval '5 s' THEN
        RAISE NOTICE 'waiting for older transactions to end: %', (
            SELECT string_agg(DISTINCT 'process ' || l.pid, ', ') FROM pg_locks l
            WHERE l.virtualtransaction = ANY (run.awaited));
        run.noticed_at := clock_timestamp();
    END IF;
    PERFORM pg_sleep(0.02) WHERE run.awaited <> '{}';
    RETURN _snowflake.copy_enter(run, 'catch up');
END
$$;
-- The swap, and what follows it.

-- Nothing in the catalog that the plan read can change once this returns.
CREATE FUNCTION _snowflake.copy_lock(plan _snowflake.copy_plan, copies regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.require_same_catalog(plan);
    PERFORM _snowflake.stop_vacuum(copies || ARRAY(SELECT c.oid::regclass FROM pg_class c
                                                   WHERE c.oid = ANY (plan.locks::oid[]) AND c.relkind IN ('r', 'm')));
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), plan.locks, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.require_same_catalog(plan);
END
$$;

CREATE FUNCTION _snowflake.require_same_catalog(plan _snowflake.copy_plan) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.catalog_stamp(plan.watched) <> plan.stamp
       OR EXISTS (SELECT FROM pg_class c WHERE c.oid = ANY (plan.maps) AND NOT c.relispopulated)
    THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the schema has changed during the migration',
            HINT = 'Run it again when no other schema change is going on.';
    END IF;
END
$$;

-- Indexes that will be made again go first, so that they need no new files.
CREATE FUNCTION _snowflake.copy_alter_empty(plan _snowflake.copy_plan) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.copy_empty(s.rel) FROM unnest(plan.sources) s WHERE s.is_view;
    PERFORM _snowflake.run((plan.m).job, plan.drop_steps);
    PERFORM _snowflake.copy_empty(s.rel) FROM unnest(plan.sources) s WHERE NOT s.is_view;
    PERFORM _snowflake.run((plan.m).job, plan.alter_steps);
END
$$;

-- For each key, by its number, what is left to do after the swap.
CREATE FUNCTION _snowflake.after_swap_tasks(m _snowflake.migration) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT jsonb_object_agg(number, tasks)
    FROM (SELECT number, jsonb_agg(DISTINCT jsonb_build_object('relation', t.rel::text, 'place', t.place)) AS tasks
          FROM (SELECT x.rel, 0, x.key_numbers FROM unnest(m.changes) x JOIN pg_class c ON c.oid = x.rel
                WHERE NOT c.relispartition
                UNION ALL
                SELECT d.rel, d.position, d.key_numbers FROM unnest(m.dependants) d WHERE d.contents IS NOT NULL)
               t(rel, place, key_numbers), unnest(t.key_numbers) number
          GROUP BY number) keys
$$;

-- Much of conclude()'s time is that of a first call, which is better spent before the tables are locked.
CREATE FUNCTION _snowflake.warm_up(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.record_changes(m);
    PERFORM _snowflake.default_record(k.tbl, k.col), _snowflake.activation_steps(k), _snowflake.nextval(k.layout)
    FROM unnest((m.job).keys[:1]) k WHERE (m.job).activate;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.copy_swap(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    tables _snowflake.copy_source[] := _snowflake.copied_tables(plan);
    tasks jsonb := _snowflake.after_swap_tasks(plan.m);
    views text[] := ARRAY(SELECT d.rel::text FROM unnest((plan.m).dependants) d WHERE d.contents = 'refresh');
    most_changes bigint := greatest(5000, 4 * run.last_changes);
    run_id uuid := gen_random_uuid();
    locked_at timestamptz;
BEGIN
    PERFORM _snowflake.warm_up(plan.m) WHERE run.attempts = 0;
    PERFORM _snowflake.copy_lock(plan, ARRAY(SELECT _snowflake.work_table_name('copy', s.rel)::regclass
                                             FROM unnest(plan.sources) s));
    locked_at := clock_timestamp();
    IF _snowflake.must_refill(plan, run) THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    END IF;
    IF (SELECT sum(c.backlog) > most_changes OR max(c.pages_left) > 16
        FROM unnest(tables) s, _snowflake.copy_status(s.rel, most_changes + 1) c)
    THEN
        RAISE lock_not_available USING
            MESSAGE = format('writes to the tables of %s outrun the migration', _snowflake.job_name((plan.m).job)),
            DETAIL = 'Each time the tables were locked, too many changes had arrived to apply them quickly.',
            HINT = 'Run it again when there are fewer writes; the copies are kept.';
    END IF;
    PERFORM _snowflake.copy_sync(plan, tables, 16, false);
    PERFORM _snowflake.copy_alter_empty(plan);
    PERFORM _snowflake.copy_exchange(s.rel, s.name::regclass) FROM unnest(plan.sources) s;
    PERFORM _snowflake.run((plan.m).job, plan.last_steps);
    PERFORM _snowflake.conclude(plan.m);
    UPDATE _snowflake.state s SET next_command = _snowflake.resume_command(s.tbl, s.key),
                                  details = jsonb_build_object('run', run_id, 'after_swap', tasks->(k.number::text))
    FROM unnest(((plan.m).job).keys) k WHERE (s.tbl, s.key) = (k.tbl, k.col) AND tasks ? k.number::text;
    -- Readers wait for these, rather than find them unpopulated.
    run.held_views := views::regclass[];
    PERFORM _snowflake.hold_lock(view, true) FROM unnest(run.held_views) view;
    RAISE NOTICE 'swapped in % ms', round(1000 * extract(epoch FROM clock_timestamp() - locked_at));
    RETURN _snowflake.copy_enter(run, 'tidy');
END
$$;

-- One of the tasks that would make the swap grow with the rows: refreshing materialized views, whose
-- readers are waiting, and then analyzing. With none left, it drops the work tables.
CREATE FUNCTION _snowflake.copy_tidy(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job := (plan.m).job;
    rel regclass := run.tasks[run.place];
BEGIN
    job.lock_timeout := '1min';  -- nobody queues behind these locks, or they are ours already
    IF run.tasks IS NULL THEN
        PERFORM _snowflake.copy_release_view(s.rel) FROM unnest(plan.sources) s WHERE s.is_view;
        run.tasks := ARRAY(
            SELECT c.oid FROM _snowflake.copy_records(run.claimed) s,
                              jsonb_to_recordset(s.details->'after_swap') t(relation text, place int)
            JOIN pg_class c ON c.oid = to_regclass(t.relation) AND _snowflake.owns(c.oid)
            GROUP BY c.oid, c.relispopulated ORDER BY c.relispopulated, min(t.place), c.oid);
        RETURN run;
    ELSIF rel IS NULL THEN
        UPDATE _snowflake.state s SET details = NULL, next_command = NULL FROM _snowflake.copy_records(run.claimed) r
        WHERE (s.tbl, s.key) = (r.tbl, r.key) AND s.details ? 'after_swap';
        PERFORM _snowflake.drop_unused_work_tables(_snowflake.one_try((plan.m).job));
        RETURN _snowflake.copy_enter(run, 'done');
    ELSIF NOT (SELECT c.relispopulated FROM pg_class c WHERE c.oid = rel) THEN
        PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.fill_contents_step(rel, NULL) s));
        PERFORM _snowflake.hold_lock(rel, false) WHERE rel = ANY (run.held_views);
    ELSE
        PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.step_of(
            'analyze', rel::text, 'gather statistics', ARRAY['ANALYZE ' || rel::text], _snowflake.owner_of(rel)) s));
    END IF;
    run.place := run.place + 1;
    RETURN run;
END
$$;
-- Takes a migration through its stages, one transaction at a time.

CREATE FUNCTION _snowflake.copy_begin(request _snowflake.request, batch_size int, pause interval, max_lag interval)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run _snowflake.copy_run;
BEGIN
    PERFORM _snowflake.check_request(request);
    PERFORM _snowflake.require_read_committed();
    run.pace := _snowflake.pace_of('copy', coalesce(batch_size, 100000), pause, max_lag);
    -- A migration that was stopped after its swap has left work tables, which this one must not take for its own.
    PERFORM _snowflake.copy_abort(NULL, NULL, request.lock_timeout, request.retries);
    SELECT 0, 0, '{}'::regclass[] INTO run.attempts, run.reviews, run.claimed;
    RETURN _snowflake.copy_enter(
        _snowflake.copy_claim(run, ARRAY(SELECT c.rel FROM unnest(_snowflake.requested_columns(request)) c)), 'review');
END
$$;

CREATE FUNCTION _snowflake.copy_enter(run _snowflake.copy_run, stage text) RETURNS _snowflake.copy_run
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT stage, 1, 0, NULL::bigint INTO run.stage, run.place, run.slow_rounds, run.least_changes;
    IF stage IN ('review', 'fill') THEN
        SELECT 0, NULL::text[] INTO run.rows_before, run.awaited;
    END IF;
    RETURN run;
END
$$;

-- Filling and indexing write much WAL, so they keep to the pace.
CREATE FUNCTION _snowflake.copy_paced_stage(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.place > cardinality(plan.sources) THEN
        PERFORM _snowflake.announce_progress(run.pace, run.rows_before, run.rows_before) WHERE plan.sources <> '{}';
        PERFORM _snowflake.copy_record_progress((plan.m).job, 'catch up', run.rows_before, run.rows_before);
        run.awaited := CASE WHEN plan.sources = '{}' THEN '{}'::text[] END;
        RETURN _snowflake.copy_enter(run, 'recount');
    END IF;
    run.pace := _snowflake.rest(run.pace);
    RETURN CASE WHEN (run.pace).is_paused THEN run WHEN run.stage = 'fill' THEN _snowflake.copy_fill(plan, run)
                ELSE _snowflake.copy_index(plan, run) END;
END
$$;

-- The queue that formed behind a failed attempt gets time to clear.
CREATE FUNCTION _snowflake.copy_retry(plan _snowflake.copy_plan, run _snowflake.copy_run, message text, detail text)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.attempts := run.attempts + 1;
    IF run.attempts % 20 = 5 THEN
        RAISE NOTICE '%; retry % of %', message, run.attempts, ((plan.m).job).retries
            USING DETAIL = split_part(detail, E'\n', 1);
    END IF;
    PERFORM pg_sleep(least(run.attempts, 10) * (0.02 + 0.02 * random()));
    RETURN CASE run.stage WHEN 'swap' THEN _snowflake.copy_enter(run, 'catch up') ELSE run END;
END
$$;

-- Runs the stage in hand. A stage that fails for its locks is tried again. After another failure the
-- job is reviewed again, since the schema or the rows may have changed: that either finds a blocker,
-- and names it, or gives a plan that fits. `sources` is set only when the plan's have changed.
CREATE FUNCTION _snowflake.copy_next(plan _snowflake.copy_plan, INOUT run _snowflake.copy_run,
    OUT sources _snowflake.copy_source[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    stage text := run.stage;
    detail text;
BEGIN
    PERFORM set_config('lock_timeout', ((plan.m).job).lock_timeout, true);
    CASE stage
    WHEN 'rehearse' THEN
        sources := _snowflake.copy_prepare(plan);
        run.source_rows := '{}';
        run := _snowflake.copy_enter(run, 'log');
    WHEN 'log' THEN run := _snowflake.copy_start_log(plan, run);
    WHEN 'map' THEN run := _snowflake.copy_fill_map(plan, run);
    WHEN 'fill', 'index' THEN run := _snowflake.copy_paced_stage(plan, run);
    WHEN 'recount', 'catch up' THEN run := _snowflake.copy_catch_up(plan, run);
    WHEN 'wait' THEN run := _snowflake.copy_wait(run);
    WHEN 'swap' THEN run := _snowflake.copy_swap(plan, run);
    WHEN 'tidy' THEN run := _snowflake.copy_tidy(plan, run);
    END CASE;
    run.attempts := CASE stage WHEN 'catch up' THEN run.attempts ELSE 0 END;
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN
        IF run.attempts >= ((plan.m).job).retries THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        run := _snowflake.copy_retry(plan, run, SQLERRM, detail);
    WHEN syntax_error_or_access_rule_violation OR data_exception OR integrity_constraint_violation
         OR object_not_in_prerequisite_state THEN
        IF stage = 'tidy' OR run.reviews >= 10
           OR SQLERRM = run.last_error AND _snowflake.catalog_stamp(plan.watched) = plan.stamp
        THEN
            RAISE;
        END IF;
        RAISE NOTICE 'checking the migration again, because: %', SQLERRM;
        SELECT run.reviews + 1, SQLERRM INTO run.reviews, run.last_error;
        run := _snowflake.copy_enter(run, 'review');
END
$$;

-- A procedure that commits cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE @extschema@.snowflake_migrate_online(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT NULL,
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    batch_size int DEFAULT NULL, pause interval DEFAULT NULL, max_lag interval DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    request _snowflake.request := _snowflake.request_of(
        'copy', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker, lock_timeout,
        retries, activate, renumber, skip_blocked, accept);
    run _snowflake.copy_run;
    plan _snowflake.copy_plan;
    result record;
BEGIN
    COMMIT;  -- inside a transaction block, fails before any work is done
    run := _snowflake.copy_begin(request, batch_size, pause, max_lag);
    COMMIT;
    WHILE pg_catalog.textne(run.stage, 'done') LOOP
        IF pg_catalog.texteq(run.stage, 'review') THEN
            result := _snowflake.copy_review(request, run);
            plan := result.plan;
        ELSE
            result := _snowflake.copy_next(plan, run);
            IF result.sources IS NOT NULL THEN
                plan.sources := result.sources;
            END IF;
        END IF;
        run := result.run;
        COMMIT;
    END LOOP;
    PERFORM _snowflake.release_claims(run.claimed);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_online IS
    'Migrates keys to snowflake IDs by copying their tables while they are in use; call it again to resume';
-- What SQL cannot do for this method; see src/pg/migrate.

-- VALIDATE CONSTRAINT, as the table's owner, with forced row-level security out of the way.
CREATE FUNCTION _snowflake.validate_on_all_rows(rel regclass, constraint_name name) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_validate_unseen' LANGUAGE c STRICT;

-- The search path "pg_catalog, <the schema of the trigger's function>, pg_temp", whatever the snapshot.
CREATE FUNCTION _snowflake.trigger_path(rel oid, trigger_name name) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_trigger_path' LANGUAGE c STABLE STRICT;

-- A CREATE INDEX from its table's name onwards, or the CHECK that an ALTER TABLE adds, over other columns.
CREATE FUNCTION _snowflake.definition_over(statement text, columns name[], replacements name[]) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_definition_over' LANGUAGE c STABLE STRICT;

CREATE FUNCTION _snowflake.aliases_columns(statement text, rels regclass[]) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_aliases_columns' LANGUAGE c STABLE STRICT;

CREATE FUNCTION _snowflake.builds_rows(query pg_node_tree, rels regclass[]) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_builds_rows' LANGUAGE c STABLE STRICT;

CREATE FUNCTION _snowflake.orders_columns(expression pg_node_tree, attnums smallint[]) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_orders_columns' LANGUAGE c STABLE STRICT;
-- The names of what this method adds. A migration that an earlier release started has them too, so they cannot change.

CREATE FUNCTION _snowflake.shadow_hash(content text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT RETURN left(encode(sha256(convert_to(content, 'UTF8')), 'hex'), 8);

-- stem, cut as far as is needed for suffix to fit in a name.
CREATE FUNCTION _snowflake.shadow_suffixed(stem text, suffix text) RETURNS name
LANGUAGE sql IMMUTABLE STRICT
RETURN (substr((suffix || stem)::name::text, length(suffix) + 1) || suffix)::name;

CREATE FUNCTION _snowflake.shadow_column(col name) RETURNS name
LANGUAGE sql IMMUTABLE STRICT RETURN _snowflake.shadow_suffixed(col, '_new');

-- A twin sorts after its original, so a restore makes it second.
CREATE FUNCTION _snowflake.shadow_twin_name(original text) RETURNS name
LANGUAGE sql STABLE STRICT
RETURN _snowflake.shadow_suffixed(original, '_snowflake_' || _snowflake.shadow_hash(original));

-- Whether an index, constraint or trigger is one that this method added.
CREATE FUNCTION _snowflake.shadow_is_own_name(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(name COLLATE "C" ~ '_snowflake_[0-9a-f]{8}$'::text, false);

-- What the names of a migration's functions, tables and triggers have in common.
CREATE FUNCTION _snowflake.shadow_stem(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT '_snowflake_' || _snowflake.shadow_hash(concat(k.tbl, k.col, k.tbl::oid))
$$;

-- The qualified name of one of the migration's own functions or tables.
CREATE FUNCTION _snowflake.shadow_object(details jsonb, purpose text) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%I.%I', details->>'home', (details->>'prefix') || purpose)
$$;

CREATE FUNCTION _snowflake.shadow_quoted(names name[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(name), ', ' ORDER BY place) FROM unnest(names) WITH ORDINALITY list(name, place)
$$;
-- The model as this method sees it: a job of one key, without the shadows and twins that it has added.

CREATE FUNCTION _snowflake.shadow_key(m _snowflake.migration) RETURNS _snowflake.key
LANGUAGE sql IMMUTABLE RETURN (m).job.keys[1];

CREATE FUNCTION _snowflake.shadow_renumbers(m _snowflake.migration) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN (m).job.keys[1].change = 'renumber'::text;

-- The tables that have changing columns, the key's first. kind is relkind.
CREATE FUNCTION _snowflake.shadow_tables(family _snowflake.member[])
RETURNS TABLE (rel regclass, kind "char", is_partition boolean, owner oid, columns name[], members _snowflake.member[])
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT f.rel, c.relkind, c.relispartition, c.relowner, array_agg(f.col ORDER BY f.attnum),
           array_agg(f ORDER BY f.attnum)
    FROM unnest(family) f JOIN pg_class c ON c.oid = f.rel WHERE f.changes
    GROUP BY f.rel, c.relkind, c.relispartition, c.relowner ORDER BY NOT bool_or(f.is_key), f.rel::text COLLATE "C";
END
$$;

-- In rising order of this, children precede their parents.
CREATE FUNCTION _snowflake.tree_size(root regclass) RETURNS bigint
LANGUAGE sql STABLE STRICT RETURN (SELECT count(*) FROM _snowflake.table_tree(root));

-- Whether a member refuses NULL, by itself or through its domain.
CREATE FUNCTION _snowflake.refuses_null(f _snowflake.member) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT a.attnotnull OR a.atttypid <> f.base_type AND EXISTS (
                       SELECT FROM _snowflake.type_chain(a.atttypid) t WHERE t.typnotnull)
            FROM pg_attribute a WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum));
END
$$;

-- A text key that has no rows yet is taken to hold UUIDs, the only text that this method converts.
CREATE FUNCTION _snowflake.shadow_job(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := job.keys[1];
BEGIN
    IF k.kind = 'text' AND NOT k.was_renumbered AND _snowflake.is_readable(k.tbl) THEN
        SELECT CASE WHEN has_rows THEN k.kind ELSE 'uuid' END INTO k.kind
        FROM _snowflake.run_on_all_rows(format('SELECT EXISTS (SELECT FROM %s WHERE %I IS NOT NULL)', k.tbl, k.col))
            AS r(has_rows boolean);
        job.keys[1] := k;
    END IF;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.shadow_is_column(details jsonb, rel text, col name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM jsonb_array_elements_text(details->'columns'->rel) original
                   WHERE _snowflake.shadow_column(original::name) = col);
END
$$;

-- details is NULL before start. A member that has joined since has no shadow, and is left for the comparison of
-- schemas to report. A late member is only widened: one that holds old keys is a blocker.
CREATE FUNCTION _snowflake.shadow_family(job _snowflake.job, details jsonb) RETURNS _snowflake.member[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    f _snowflake.member;
    family _snowflake.member[] := '{}'::_snowflake.member[];
BEGIN
    FOREACH f IN ARRAY _snowflake.family(job) LOOP
        CONTINUE WHEN _snowflake.shadow_is_column(details, f.rel::text, f.col);
        IF f.is_late AND _snowflake.type_class(f.base_type) = 'integer' THEN
            f.remaps := false;
            f.changes := f.base_type <> 'int8'::regtype;
        END IF;
        f.changes := f.changes AND (details IS NULL OR details->'columns'->(f.rel::text) ? f.col) IS TRUE;
        family := family || f;
    END LOOP;
    RETURN family;
END
$$;

CREATE FUNCTION _snowflake.shadow_discover(job _snowflake.job, details jsonb) RETURNS _snowflake.migration
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration := _snowflake.discover(job, family => _snowflake.shadow_family(job, details));
BEGIN
    m.dependants := ARRAY(
        SELECT d FROM unnest(m.dependants) d, pg_identify_object_as_address(d.classid, d.objid, 0) address
        WHERE NOT _snowflake.shadow_is_own_name(address.object_names[cardinality(address.object_names)])
        ORDER BY d.position);
    RETURN m;
END
$$;

-- Reading a table's definition waits for whoever is changing it. This bounds that wait like any other.
CREATE FUNCTION _snowflake.shadow_lock_to_read(job _snowflake.job) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.lock(job, ARRAY(SELECT DISTINCT c.rel FROM _snowflake.family_columns(job.keys) c
                                      WHERE _snowflake.owns(c.rel)), 'ACCESS SHARE')
$$;

CREATE FUNCTION _snowflake.shadow_schema_items(m _snowflake.migration, details jsonb) RETURNS _snowflake.schema_item[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT item FROM unnest(_snowflake.schema_items(ARRAY(SELECT f.rel FROM unnest(m.family) f), m.dependants)) item
        WHERE NOT CASE item.kind WHEN 'column' THEN _snowflake.shadow_is_column(details, item.rel, item.name)
                                 ELSE _snowflake.shadow_is_own_name(item.name) END)
$$;

CREATE FUNCTION _snowflake.shadow_schema_changes(m _snowflake.migration, details jsonb)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF details ? 'fingerprint' THEN
        RETURN QUERY
        SELECT * FROM _snowflake.schema_changes(_snowflake.shadow_schema_items(m, details), details->'fingerprint');
    ELSE
        RETURN QUERY SELECT * FROM _snowflake.schema_changes_0_1_0(m, details);
    END IF;
END
$$;
-- The migration's own functions, tables and triggers: guarding, finding and dropping them.

-- Whether the owner of tbl has a role's rights.
CREATE FUNCTION _snowflake.owner_has_rights_of(tbl regclass, role oid) RETURNS boolean
LANGUAGE sql STABLE RETURN pg_has_role(_snowflake.owner_of(tbl), role, 'USAGE'::text);

-- Gives a new object to rel's owner alone, whatever the default privileges say.
CREATE FUNCTION _snowflake.shadow_private_sql(rel regclass, target text, object_type "char") RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER %s OWNER TO %s', target, owner::regrole) || _snowflake.privileges_sql(
        target, ARRAY(SELECT makeaclitem(owner, owner, a.privilege_type, false)
                      FROM aclexplode(acldefault(object_type, owner)) a WHERE a.grantee = owner), owner, object_type)
    FROM _snowflake.owner_of(rel) owner
$$;

-- Its triggers, with their copies on partitions. The stamp changes if one is ever switched off and on again, or
-- restored from a dump.
CREATE FUNCTION _snowflake.shadow_triggers(details jsonb)
RETURNS TABLE (rel regclass, name name, is_copy boolean, is_always boolean, routine oid, stamp text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    suffix text := details->>'trigger';
    prefix text := details->>'prefix';
BEGIN
    RETURN QUERY
    SELECT t.tgrelid::regclass, t.tgname, t.tgparentid <> 0, t.tgenabled = 'A', t.tgfoid, concat(t.oid, '/', t.xmin)
    FROM pg_trigger t
    WHERE CASE WHEN right(t.tgname, length(suffix)) = suffix
               THEN (SELECT starts_with(p.proname, prefix) FROM pg_proc p WHERE p.oid = t.tgfoid)
                    AND _snowflake.owns(t.tgrelid) END;
END
$$;

CREATE FUNCTION _snowflake.shadow_stamp(details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_hash(coalesce(string_agg(t.stamp, ' ' ORDER BY t.stamp), ''))
    FROM _snowflake.shadow_triggers(details) t
$$;

-- The record is its owner's to edit, so a name in it never claims another role's object.
CREATE FUNCTION _snowflake.shadow_own_tables(tbl regclass, details jsonb) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT own FROM unnest('{map,ready}'::text[]) purpose,
                                 to_regclass(_snowflake.shadow_object(details, purpose)) own
                 WHERE _snowflake.owner_has_rights_of(tbl, _snowflake.owner_of(own)))
$$;

CREATE FUNCTION _snowflake.shadow_drop_own_sql(tbl regclass, details jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home text := details->>'home';
    prefix text := details->>'prefix';
    in_use oid[] := ARRAY(SELECT t.routine FROM _snowflake.shadow_triggers(details) t);
BEGIN
    RETURN ARRAY(SELECT format('DROP TRIGGER %I ON %s', t.name, t.rel)
                 FROM _snowflake.shadow_triggers(details) t WHERE NOT t.is_copy)
        || ARRAY(SELECT 'DROP FUNCTION ' || p.oid::regprocedure::text
                 FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
                 WHERE n.nspname = home AND CASE WHEN starts_with(p.proname, prefix)
                     THEN p.oid = ANY (in_use) OR _snowflake.owner_has_rights_of(tbl, p.proowner) END)
        || ARRAY(SELECT 'DROP TABLE ' || own::text FROM unnest(_snowflake.shadow_own_tables(tbl, details)) own);
END
$$;
-- This method's part of a migration's record. It holds names and numbers only, never SQL: whoever runs the next
-- phase may have more rights than the role that could write to it.
--
--   details.prefix       the start of the names of its functions and tables, and details.home their schema
--   details.trigger      the end of its triggers' names
--   details.columns      {table: [column, ...]}, for those that have shadows
--   details.fingerprint  of the schema at start
--   details.cursors      {table: how far the backfill has come}
--   details.verified     the triggers' stamp when verification last held
--   details.tasks        what is left after the swap, and details.final_phase the phase that follows

CREATE TYPE _snowflake.shadow_state AS (
    job     _snowflake.job,
    key     _snowflake.key,  -- the job's only one
    phase   text,
    details jsonb
);

CREATE FUNCTION _snowflake.shadow_is_preparing(phase text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(phase = ANY ('{backfill,indexes,verify,ready}'::text[]), false);

CREATE FUNCTION _snowflake.shadow_new_details(m _snowflake.migration) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT jsonb_build_object(
        'home', n.nspname, 'prefix', stem || '_', 'trigger', stem,
        'columns', (SELECT coalesce(jsonb_object_agg(t.rel::text, t.columns), '{}')
                    FROM _snowflake.shadow_tables(m.family) t))
    FROM unnest((m.job).keys) k JOIN pg_class c ON c.oid = k.tbl JOIN pg_namespace n ON n.oid = c.relnamespace,
         _snowflake.shadow_stem(k) stem
$$;

-- Whether a record names objects that are not its migration's. Its names come from the table's name and OID, which
-- can change, so a mismatch counts only when another migration has those names.
CREATE FUNCTION _snowflake.shadow_is_altered(state _snowflake.shadow_state) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stem text := state.details->>'trigger';
BEGIN
    RETURN (_snowflake.shadow_is_own_name(stem) AND length(stem) = length(_snowflake.shadow_stem(state.key))
            AND state.details->>'prefix' = stem || '_') IS NOT TRUE
        OR stem <> _snowflake.shadow_stem(state.key)
           AND EXISTS (SELECT FROM _snowflake.state s WHERE s.tbl <> (state.key).tbl AND s.details->>'trigger' = stem);
END
$$;

-- The migration under way on a table, or else its latest; all NULL if it has had none.
CREATE FUNCTION _snowflake.shadow_find(tbl regclass, key name) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest record;
    state _snowflake.shadow_state;
BEGIN
    PERFORM _snowflake.check_table(tbl, key);
    SELECT s.key, s.method, s.phase, s.details INTO latest FROM _snowflake.state s
    WHERE s.tbl = shadow_find.tbl AND s.key = coalesce(shadow_find.key, s.key)
    ORDER BY s.phase IN ('widened', 'done'), s.updated_at DESC LIMIT 1;
    IF NOT FOUND THEN
        RETURN state;
    END IF;
    state.job := _snowflake.recorded_job(ARRAY[ROW(tbl, latest.key)::_snowflake.table_column]);
    state := ROW(state.job, (state.job).keys[1], latest.phase, latest.details)::_snowflake.shadow_state;
    IF latest.phase NOT IN ('widened', 'done') AND latest.method <> 'online' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is being migrated by the %s method', tbl, latest.method),
            HINT = 'Run snowflake-migrate to carry on with that, or with --abort to undo it.';
    END IF;
    IF _snowflake.shadow_is_preparing(state.phase) AND _snowflake.shadow_is_altered(state) THEN
        RAISE data_corrupted USING MESSAGE = format('the record of the migration of %s has been altered', tbl),
            HINT = 'Put its details back as they were, from a backup of the database.';
    END IF;
    RETURN state;
END
$$;

-- Claims a started migration for this transaction. lock_timeout and retries replace its own.
CREATE FUNCTION _snowflake.shadow_open(tbl regclass, key name, lock_timeout text, retries int)
RETURNS _snowflake.shadow_state LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state;
    job _snowflake.job;
BEGIN
    PERFORM _snowflake.claim(ARRAY[tbl], false);
    state := _snowflake.shadow_find(tbl, key);
    IF state.phase IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('no online migration of %s has been started', tbl),
            HINT = format('CALL snowflake_migrate_start(%L), or run snowflake-migrate.', tbl);
    END IF;
    job := state.job;
    job.lock_timeout := coalesce(lock_timeout, job.lock_timeout);
    job.retries := coalesce(retries, job.retries);
    PERFORM _snowflake.check_lock_options(job.lock_timeout, job.retries);
    state.job := job;
    RETURN _snowflake.shadow_follow_rename(state);
END
$$;

-- The same for a phase that goes on with the migration, which abort does not.
CREATE FUNCTION _snowflake.shadow_resume(tbl regclass, key name, lock_timeout text, retries int)
RETURNS _snowflake.shadow_state LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state := _snowflake.shadow_open(tbl, key, lock_timeout, retries);
BEGIN
    IF _snowflake.shadow_is_preparing(state.phase) AND NOT state.details ? 'fingerprint' THEN
        RETURN _snowflake.adopt_0_1_0_migration(state);
    END IF;
    RETURN state;
END
$$;

-- The command that is next in a phase, as the record keeps it.
CREATE FUNCTION _snowflake.shadow_stored_command(phase text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN phase = 'backfill' THEN 'CALL {extension}.snowflake_migrate_backfill({table})'
                WHEN phase = 'indexes' THEN E'SELECT {extension}.snowflake_migrate_indexes({table}) \\gexec'
                WHEN phase = 'verify' THEN 'SELECT * FROM {extension}.snowflake_migrate_verify({table})'
                WHEN phase IN ('ready', 'swapped') THEN 'CALL {extension}.snowflake_migrate_finish({table})' END
$$;

CREATE FUNCTION _snowflake.shadow_command(tbl regclass, phase text) RETURNS text
LANGUAGE sql STABLE RETURN _snowflake.spelt_command(_snowflake.shadow_stored_command(phase), tbl);

-- Moves to a phase, and merges `changes` into the details.
CREATE FUNCTION _snowflake.shadow_advance(k _snowflake.key, next_phase text, changes jsonb DEFAULT '{}')
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE _snowflake.state s
    SET phase = next_phase, next_command = _snowflake.shadow_stored_command(next_phase),
        details = CASE WHEN next_phase NOT IN ('widened', 'done') THEN coalesce(s.details, '{}') || changes END,
        updated_at = clock_timestamp()
    WHERE s.tbl = k.tbl AND s.key = k.col;
END
$$;

-- problems are lines of "object: problem".
CREATE FUNCTION _snowflake.shadow_refuse(tbl regclass, problems text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(problems) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s cannot finish: %s', tbl, problems[1]),
            DETAIL = coalesce(nullif(array_to_string(problems[2:], E'\n'), ''), 'The old columns are still in use.'),
            HINT = 'snowflake_migrate_verify() lists what is wrong; snowflake_migrate_abort() undoes the migration.';
    END IF;
END
$$;
-- A renumbering's map from old key to new ID. Parent and child both consult it, so it does not matter which is
-- written first. The backfill fills it and, in the same transaction, puts a row in the table "ready". A snapshot that
-- does not see that row leaves shadows NULL; any other adds to the map the keys that it lacks.

-- A member's value in the row that `prefix` names, as the map holds it.
CREATE FUNCTION _snowflake.shadow_old_id_sql(k _snowflake.key, f _snowflake.member, prefix text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.cast_sql(format('%s.%I', prefix, f.col), f.base_type, _snowflake.kind_type(k.kind))
$$;

-- PL/pgSQL that puts an old key's new ID in `target`, and first adds it to the map if need be.
CREATE FUNCTION _snowflake.shadow_id_code(k _snowflake.key, map text, old_id text, from_child text, target text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
'        SELECT new_id INTO %4$s FROM %1$s WHERE old_id = %2$s;
        IF NOT FOUND THEN
            INSERT INTO %1$s VALUES (%2$s, _snowflake.nextval(%5$L), %3$s) ON CONFLICT (old_id) DO NOTHING;
            SELECT new_id INTO STRICT %4$s FROM %1$s WHERE old_id = %2$s;
        END IF;', map, old_id, from_child, target, k.layout)
$$;

-- The function (old key, whether a child asks) that gives a new ID. The backfill calls it as a child's owner.
CREATE FUNCTION _snowflake.shadow_id_function_sql(k _snowflake.key, details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE OR REPLACE FUNCTION %s(%s, boolean) RETURNS bigint LANGUAGE plpgsql STRICT '
                  'SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
                  _snowflake.shadow_object(details, 'id'), _snowflake.kind_type(k.kind),
                  format(E'DECLARE\n    id bigint;\nBEGIN\n%s\n    RETURN id;\nEND',
                         _snowflake.shadow_id_code(k, _snowflake.shadow_object(details, 'map'), '$1', '$2', 'id')))
$$;

CREATE FUNCTION _snowflake.shadow_make_map_sql(k _snowflake.key, details jsonb) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[
        format('CREATE TABLE %s (old_id %s NOT NULL, new_id bigint NOT NULL CONSTRAINT rows_fit_between_epoch_and_now '
               'CHECK (new_id >= 0), from_child boolean NOT NULL DEFAULT false)', map, _snowflake.kind_type(k.kind)),
        format('CREATE TABLE %s ()', ready),
        _snowflake.shadow_id_function_sql(k, details)]
        || _snowflake.shadow_private_sql(k.tbl, 'TABLE ' || map, 'r')
        || _snowflake.shadow_private_sql(k.tbl, 'TABLE ' || ready, 'r')
        || _snowflake.shadow_private_sql(k.tbl, 'FUNCTION ' || _snowflake.shadow_object(details, 'id'), 'f')
    FROM _snowflake.shadow_object(details, 'map') map, _snowflake.shadow_object(details, 'ready') ready
$$;

-- One sort and one transaction, which locks nothing that the application needs. Every ID lies in a tick before
-- `present`, and triggers call the generator only after this commits, so none can clash.
CREATE FUNCTION _snowflake.shadow_fill_map(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := state.key;
    map text := _snowflake.shadow_object(state.details, 'map');
    ready text := _snowflake.shadow_object(state.details, 'ready');
    present timestamptz := clock_timestamp();
    patient _snowflake.job := state.job;
BEGIN
    IF k.change <> 'renumber' THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM _snowflake.run_on_all_rows('SELECT 1 FROM ' || ready) AS r(one int)) THEN
        RETURN;
    END IF;
    IF k.bad_time = 'error' THEN  -- for rows written since start
        PERFORM _snowflake.refuse(state.job, ARRAY(SELECT f FROM _snowflake.time_findings(k) f));
    END IF;
    RAISE NOTICE 'giving each row of % its new ID', k.tbl;
    PERFORM FROM _snowflake.run_on_all_rows(
        format('INSERT INTO %s (old_id, new_id) %s', map, _snowflake.map_query(k, present, present))) AS r(n bigint);
    patient.lock_timeout := '0';
    PERFORM _snowflake.run(patient, ARRAY(SELECT s FROM _snowflake.step_of('map', map, 'index it', ARRAY[
        format('CREATE UNIQUE INDEX ON %s (old_id)', map), format('CREATE UNIQUE INDEX ON %s (new_id)', map),
        format('CREATE INDEX ON %s (new_id) WHERE from_child', map), 'ANALYZE ' || map],
        _snowflake.owner_of(k.tbl)) s));
    PERFORM FROM _snowflake.run_on_all_rows(format('INSERT INTO %s DEFAULT VALUES', ready)) AS r(n bigint);
END
$$;

-- The transactions that may yet commit a row without its new ID, because they did not see the map.
CREATE FUNCTION _snowflake.shadow_older_transactions(state _snowflake.shadow_state, family _snowflake.member[])
RETURNS text[] LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.older_transactions(ARRAY(SELECT f.rel FROM unnest(family) f))
    WHERE (state.key).change = 'renumber' AND state.phase = 'backfill' AND NOT state.details ? 'cursors'
$$;
-- What start adds: the shadow columns, and the triggers that keep them in step. A widened column's shadow is a copy,
-- and a renumbered one's comes from the map.

-- BEFORE triggers fire in order of name, and ours must see the row as the others have left it. NULL if no name that
-- fits would come last.
CREATE FUNCTION _snowflake.shadow_trigger_name(rel regclass, suffix text) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT candidate::name
    FROM (SELECT coalesce(max(t.tgname::text COLLATE "C"), '') FROM pg_trigger t
          WHERE t.tgrelid IN (SELECT _snowflake.table_tree(rel)) AND t.tgtype & 3 = 3) triggers(last),
         concat(CASE WHEN last < 'zz_' THEN 'zz' ELSE substring(last FROM '^[^ -}]*') || '~' END, suffix) candidate
    WHERE octet_length(candidate) < 64
$$;

-- The part of a trigger for one member. A renumbered reference may be given as its new ID alone. Fields are always
-- quoted, because PL/pgSQL reserves more words than SQL does.
--
-- A renumbering's runs with the map's schema on its path, where others may create. So each function and type in it is
-- qualified, and each operator has an exact match in pg_catalog.
CREATE FUNCTION _snowflake.shadow_sync_code(k _snowflake.key, details jsonb, f _snowflake.member) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = on AS $$
    SELECT format(CASE WHEN k.change <> 'renumber' THEN '    NEW.%2$I := NEW.%1$I;' ELSE
'    IF %3$s AND NEW.%2$I IS NOT NULL AND NEW.%2$I IS DISTINCT FROM OLD.%2$I AND NOT %6$s THEN
        NEW.%1$I := (SELECT old_id FROM %4$s WHERE new_id = NEW.%2$I);
        IF NEW.%1$I IS NULL THEN
            RAISE foreign_key_violation USING MESSAGE = pg_catalog.textcat(%8$L, NEW.%2$I::pg_catalog.text);
        END IF;
    ELSIF NEW.%2$I = OLD.%2$I AND NOT %6$s THEN
        NULL;
    ELSIF NEW.%1$I IS NOT NULL AND EXISTS (SELECT FROM %5$I) THEN
%7$s
    ELSE
        NEW.%2$I := NULL;
    END IF;' END,
        f.col, _snowflake.shadow_column(f.col), from_child, map, (details->>'prefix') || 'ready',
        format('(%s IS DISTINCT FROM %s)', _snowflake.cast_sql(format('NEW.%I', f.col), f.base_type, f.base_type),
               _snowflake.cast_sql(format('OLD.%I', f.col), f.base_type, f.base_type)),
        _snowflake.shadow_id_code(k, map, _snowflake.shadow_old_id_sql(k, f, 'NEW'), from_child,
                                  format('NEW.%I', _snowflake.shadow_column(f.col))),
        format('no row of %s has the new ID ', (SELECT c.relname FROM pg_class c WHERE c.oid = k.tbl)))
    FROM quote_ident((details->>'prefix') || 'map') map, text(NOT f.is_key) from_child
$$;

-- No schema is named in the text, since one can be renamed while the application writes. A renumbering's function
-- finds the map in whichever schema it is in itself.
CREATE FUNCTION _snowflake.shadow_sync_function_sql(
    k _snowflake.key, details jsonb, routine text, members _snowflake.member[])
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql%s AS %L', routine,
                  CASE k.change WHEN 'renumber' THEN ' SECURITY DEFINER SET search_path = pg_catalog, pg_temp' END,
                  concat_ws(E'\n', CASE k.change WHEN 'renumber' THEN
                                E'DECLARE\n    path pg_catalog.text := pg_catalog.set_config(''search_path'', '
                                '_snowflake.trigger_path(TG_RELID, TG_NAME), true);' END,
                            'BEGIN', string_agg(_snowflake.shadow_sync_code(k, details, f), E'\n'),
                            '    RETURN NEW;', 'END'))
    FROM unnest(members) f
$$;

-- The trigger is enabled ALWAYS, for writers in replica mode. Its condition names each column, which stops anyone
-- from dropping it or changing its type. Whoever owns its function sees every row written, so that is the table's
-- owner, or for a renumbering the key's, who has that owner's rights.
CREATE FUNCTION _snowflake.shadow_trigger_sql(
    k _snowflake.key, details jsonb, rel regclass, members _snowflake.member[])
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine text := _snowflake.shadow_object(details, 'sync_' || _snowflake.shadow_hash(rel::text));
    name name := _snowflake.shadow_trigger_name(rel, details->>'trigger');
    condition text := (
        SELECT string_agg(format(CASE k.change WHEN 'renumber' THEN 'NEW.%I IS NOT NULL OR NEW.%I IS NOT NULL'
                                               ELSE 'NEW.%I IS DISTINCT FROM NEW.%I' END,
                                 _snowflake.shadow_column(f.col), f.col), ' OR ')
        FROM unnest(members) f);
BEGIN
    RETURN ARRAY[_snowflake.shadow_sync_function_sql(k, details, routine, members),
                 format('CREATE TRIGGER %I BEFORE INSERT OR UPDATE ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION %s()',
                        name, rel, condition, routine),
                 format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', rel, name)]
        || _snowflake.shadow_private_sql(CASE k.change WHEN 'renumber' THEN k.tbl ELSE rel END,
                                         'FUNCTION ' || routine, 'f');
END
$$;

-- A step on a member's table, named after the member.
CREATE FUNCTION _snowflake.shadow_member_step(code text, f _snowflake.member, action text, statements text[])
RETURNS SETOF _snowflake.step LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        code, _snowflake.column_name(f.rel, f.col), action, statements, _snowflake.owner_of(f.rel));
END
$$;

-- An inheritance child that declares the column itself gets its shadow before its parent does.
CREATE FUNCTION _snowflake.shadow_start_steps(m _snowflake.migration, details jsonb) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    IF k.change = 'renumber' THEN
        RETURN QUERY SELECT * FROM _snowflake.step_of(
            'map', k.tbl::text, 'make the map from old keys to new IDs', _snowflake.shadow_make_map_sql(k, details),
            _snowflake.owner_of(k.tbl));
    END IF;
    RETURN QUERY
    SELECT s.* FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum),
         _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_member_step('shadow_column', f, 'add its shadow column', ARRAY[
             format('ALTER TABLE %s ADD COLUMN %I bigint', f.rel, shadow),
             format('COMMENT ON COLUMN %s.%I IS %L', f.rel, shadow, format(
                 'The 64-bit value of %I, kept in step by snowflake-migrate; it takes that name when the migration '
                 'finishes', f.col))]) s
    WHERE f.changes AND a.attislocal ORDER BY _snowflake.tree_size(f.rel), f.rel::text COLLATE "C", f.attnum;
    RETURN QUERY
    SELECT s.* FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum),
         _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_member_step(
             'shadow_column', f, 'give its shadow its grants and security labels',
             ARRAY(SELECT format('GRANT %s (%I) ON %s TO %s', g.privilege_type, shadow, f.rel,
                                 _snowflake.role_sql(g.grantee)) FROM aclexplode(a.attacl) g)
             || ARRAY(SELECT _snowflake.labels_sql(format('COLUMN %s.%I', f.rel, shadow),
                                                   'pg_class', f.rel, f.attnum))) s
    WHERE f.changes;
    RETURN QUERY
    SELECT s.* FROM _snowflake.shadow_tables(m.family) t, _snowflake.step_of(
        'shadow_sync', t.rel::text, 'keep its shadows in step',
        _snowflake.shadow_trigger_sql(k, details, t.rel, t.members), t.owner) s
    WHERE NOT t.is_partition;
END
$$;
-- Follows the key's table when its schema is renamed, as happens when that is the extension's schema too.

CREATE FUNCTION _snowflake.shadow_moved_name(rel text, old_home text, new_home text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT CASE WHEN starts_with(rel, old_qualifier)
                THEN format('%I.%s', new_home, substr(rel, length(old_qualifier) + 1)) ELSE rel END
    FROM format('%I.', old_home) old_qualifier
$$;

CREATE FUNCTION _snowflake.shadow_moved_details(details jsonb, new_home text) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT details || jsonb_build_object('home', new_home) || coalesce(jsonb_object_agg(part, (
               SELECT coalesce(jsonb_object_agg(_snowflake.shadow_moved_name(t.key, details->>'home', new_home),
                                                t.value), '{}')
               FROM jsonb_each(details->part) t)), '{}')
    FROM unnest('{columns,cursors,fingerprint,schema}'::text[]) part WHERE details ? part
$$;

-- The migration's functions show where they have gone. The one that the backfill calls names the map.
CREATE FUNCTION _snowflake.shadow_follow_rename(state _snowflake.shadow_state) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home name := (SELECT n.nspname FROM _snowflake.shadow_triggers(state.details) t
                  JOIN pg_proc p ON p.oid = t.routine JOIN pg_namespace n ON n.oid = p.pronamespace LIMIT 1);
BEGIN
    IF home <> state.details->>'home' AND _snowflake.shadow_is_preparing(state.phase) THEN
        state.details := _snowflake.shadow_moved_details(state.details, home);
        PERFORM _snowflake.shadow_advance(state.key, state.phase, state.details);
        PERFORM _snowflake.shadow_rewrite_functions(state);
    END IF;
    RETURN state;
END
$$;

CREATE FUNCTION _snowflake.shadow_rewrite_functions(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
BEGIN
    IF k.change = 'renumber' THEN
        PERFORM _snowflake.run(state.job, ARRAY(SELECT s FROM _snowflake.step_of(
            'shadow_sync', k.tbl::text, 'write its functions again',
            _snowflake.shadow_id_function_sql(k, state.details) || ARRAY(
                SELECT _snowflake.shadow_sync_function_sql(k, state.details, sync.routine::regproc::text, t.members)
                FROM _snowflake.shadow_tables(_snowflake.shadow_family(state.job, state.details)) t
                JOIN _snowflake.shadow_triggers(state.details) sync USING (rel) WHERE NOT sync.is_copy),
            _snowflake.owner_of(k.tbl)) s));
    END IF;
END
$$;
-- The twins: each index and constraint on a changing column, made again over the shadows. The indexes and checks
-- that only the migration needs are made the same way.

CREATE TYPE _snowflake.shadow_twin AS (
    purpose    text,      -- index, lookup index, old key index; check, foreign key, sync check, not-null check
    is_index   boolean,
    original   oid,       -- the dependant or constraint that it will replace, if any
    rel        regclass,
    name       name,
    definition text,      -- what follows the name in CREATE INDEX or ADD CONSTRAINT
    is_unique  boolean,
    refers_to  regclass
);

CREATE FUNCTION _snowflake.shadow_definition(statement text, columns name[]) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.definition_over(statement, columns,
                                      ARRAY(SELECT _snowflake.shadow_column(col) FROM unnest(columns) col))
$$;

-- Only tables with rows of their own get twins. A partitioned table's index or foreign key is made at the swap,
-- when it adopts those of its partitions and so has nothing to read.
CREATE FUNCTION _snowflake.shadow_index_twins(m _snowflake.migration) RETURNS SETOF _snowflake.shadow_twin
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    RETURN QUERY
    SELECT 'index', true, d.objid, d.rel, _snowflake.shadow_twin_name(c.relname),
           'ON ' || _snowflake.shadow_definition(_snowflake.create_index_sql(c.oid), t.columns), i.indisunique,
           NULL::regclass
    FROM unnest(m.dependants) d
    JOIN _snowflake.shadow_tables(m.family) t ON t.rel = d.rel AND t.kind = 'r'
    JOIN pg_index i ON i.indexrelid = _snowflake.index_of(d) JOIN pg_class c ON c.oid = i.indexrelid
    WHERE d.kind IN ('index', 'key') ORDER BY d.position;

    RETURN QUERY  -- so that the key, and every new ID, can be looked up before the swap
    SELECT 'lookup index', true, NULL::oid, f.rel,
           _snowflake.shadow_twin_name(format('%s_%s_lookup', c.relname, f.col)),
           format('ON %s (%I)', f.rel, _snowflake.shadow_column(f.col)), false, NULL::regclass
    FROM unnest(m.family) f JOIN pg_class c ON c.oid = f.rel
    WHERE f.changes AND c.relkind = 'r' AND (f.is_key OR f.remaps) AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am am ON am.oid = x.relam
        WHERE i.indrelid = f.rel AND i.indkey[0] = f.attnum AND i.indpred IS NULL AND am.amname = 'btree');

    RETURN QUERY
    SELECT 'old key index', true, NULL::oid, f.rel, _snowflake.shadow_twin_name(format('%s_%s_old', c.relname, f.col)),
           format('ON %s (%s)', f.rel, _snowflake.shadow_quoted(f.col || _snowflake.partition_columns(k.tbl))), true,
           NULL::regclass
    FROM unnest(m.family) f JOIN pg_class c ON c.oid = f.rel
    WHERE f.remaps AND f.is_key AND c.relkind = 'r' AND (f.rel = k.tbl OR c.relispartition);
END
$$;

-- Once validated, these tell the swap, without its reading a row, that no shadow is missing or (in a widening)
-- wrong, and let SET NOT NULL skip its scan. The second outlives the old columns.
CREATE FUNCTION _snowflake.shadow_own_checks(m _snowflake.migration) RETURNS SETOF _snowflake.shadow_twin
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT own.purpose, false, NULL::oid, t.rel, _snowflake.shadow_twin_name(own.name),
           format('CHECK (%s) NO INHERIT', own.condition), false, NULL::regclass
    FROM _snowflake.shadow_tables(m.family) t, LATERAL (
        SELECT string_agg(format(CASE WHEN f.remaps THEN '(%I IS NULL) = (%I IS NULL)'
                                      ELSE '%I IS NOT DISTINCT FROM %I' END, shadow, f.col), ' AND '),
               string_agg(format(CASE WHEN f.remaps AND f.is_key THEN '%I IS NOT NULL AND %I IS NOT NULL'
                                      ELSE '%I IS NOT NULL' END, shadow, f.col), ' AND ')
                   FILTER (WHERE _snowflake.refuses_null(f))
        FROM unnest(t.members) f, _snowflake.shadow_column(f.col) shadow) conditions(in_step, present),
    LATERAL (VALUES ('sync check', 'in_step', in_step), ('not-null check', 'present', present))
        own(purpose, name, condition)
    WHERE t.kind = 'r' AND own.condition IS NOT NULL;
END
$$;

-- Columns as a foreign key lists them, with shadows in place of those that change.
CREATE FUNCTION _snowflake.shadow_column_list(family _snowflake.member[], rel regclass, attnums smallint[])
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.shadow_quoted(ARRAY(
        SELECT CASE WHEN f.changes THEN _snowflake.shadow_column(a.attname) ELSE a.attname END
        FROM unnest(attnums) WITH ORDINALITY listed(attnum, place)
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (shadow_column_list.rel, listed.attnum)
        LEFT JOIN unnest(family) f ON (f.rel, f.attnum) = (a.attrelid, a.attnum) ORDER BY listed.place));
END
$$;

-- A foreign key's copies on the referring table and its partitions, children first.
--
-- It is late if the index that it rests on is replaced by one that does not exist until the swap. Then it can have
-- no twin, and is validated after the swap instead.
CREATE FUNCTION _snowflake.shadow_foreign_key_parts(family _snowflake.member[], foreign_key oid)
RETURNS TABLE (id oid, rel regclass, name name, has_rows boolean, is_valid boolean, is_late boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree AS (
        SELECT k.oid, k.conrelid, k.conname, k.convalidated, 0 AS level, target.relkind = 'p' OR (
                   SELECT bool_or(f.attnum = ANY (i.indkey::int2[])) AND NOT bool_or(f.attnum = ANY (k.confkey))
                   FROM pg_index i, unnest(CASE WHEN i.indnatts > i.indnkeyatts THEN family END) f
                   WHERE f.changes AND f.rel = k.confrelid AND i.indexrelid = k.conindid) IS TRUE AS late
        FROM pg_constraint k JOIN pg_class target ON target.oid = k.confrelid WHERE k.oid = foreign_key
        UNION ALL
        SELECT k.oid, k.conrelid, k.conname, k.convalidated, tree.level + 1, tree.late
        FROM tree, LATERAL (SELECT * FROM pg_constraint child WHERE child.conparentid = tree.oid OFFSET 0) k
        WHERE k.conrelid <> tree.conrelid
    )
    SELECT tree.oid, tree.conrelid::regclass, tree.conname,
           (SELECT c.relkind = 'r' FROM pg_class c WHERE c.oid = tree.conrelid), tree.convalidated, tree.late
    FROM tree ORDER BY tree.level DESC, tree.oid;
END
$$;

CREATE FUNCTION _snowflake.referential_action_sql(action "char") RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE action WHEN 'a' THEN 'NO ACTION' WHEN 'r' THEN 'RESTRICT' WHEN 'c' THEN 'CASCADE'
                   WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' END;

-- A deferrable key's twin is always deferred, since SET CONSTRAINTS names only the original. Foreign keys act in
-- order of creation, so the twins are made in that order too.
CREATE FUNCTION _snowflake.shadow_constraint_twins(m _snowflake.migration) RETURNS SETOF _snowflake.shadow_twin
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT 'check', false, k.oid, d.rel, _snowflake.shadow_twin_name(k.conname),
           _snowflake.shadow_definition(format('ALTER TABLE %s ADD %s', d.rel, pg_get_constraintdef(k.oid)), t.columns),
           false, NULL::regclass
    FROM unnest(m.dependants) d JOIN pg_constraint k ON k.oid = d.objid
    JOIN _snowflake.shadow_tables(m.family) t ON t.rel = d.rel
    WHERE d.kind = 'check' AND k.conislocal AND k.convalidated ORDER BY d.position;

    RETURN QUERY
    SELECT 'foreign key', false, k.oid, part.rel, _snowflake.shadow_twin_name(k.conname),
           format('FOREIGN KEY (%s) REFERENCES %s (%s)%s ON UPDATE %s ON DELETE %s%s%s',
                  _snowflake.shadow_column_list(m.family, k.conrelid, k.conkey), k.confrelid::regclass,
                  _snowflake.shadow_column_list(m.family, k.confrelid, k.confkey),
                  CASE WHEN k.confmatchtype = 'f' THEN ' MATCH FULL' END,
                  _snowflake.referential_action_sql(k.confupdtype), _snowflake.referential_action_sql(k.confdeltype),
                  ' (' || _snowflake.shadow_column_list(  -- PostgreSQL 14 has no such column
                      m.family, k.conrelid, translate(to_jsonb(k)->>'confdelsetcols', '[]', '{}')::int2[]) || ')',
                  CASE WHEN k.condeferrable THEN ' DEFERRABLE INITIALLY DEFERRED' END),
           false, k.confrelid::regclass
    FROM unnest(m.dependants) d, _snowflake.shadow_foreign_key_parts(m.family, d.objid) part
    JOIN pg_constraint k ON k.oid = part.id
    WHERE d.kind = 'foreign key' AND part.has_rows AND part.is_valid AND NOT part.is_late ORDER BY k.oid;
END
$$;

-- In the order in which they are made. The settings are those that change how a definition is printed.
CREATE FUNCTION _snowflake.shadow_twins(m _snowflake.migration) RETURNS _snowflake.shadow_twin[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
BEGIN
    RETURN ARRAY(SELECT twin FROM _snowflake.shadow_index_twins(m) twin)
        || ARRAY(SELECT twin FROM _snowflake.shadow_own_checks(m) twin)
        || ARRAY(SELECT twin FROM _snowflake.shadow_constraint_twins(m) twin);
END
$$;

CREATE FUNCTION _snowflake.shadow_index_name(twin _snowflake.shadow_twin) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT format('%s.%I', c.relnamespace::regnamespace, twin.name) FROM pg_class c WHERE c.oid = twin.rel);
END
$$;

-- NULL if it does not exist.
CREATE FUNCTION _snowflake.shadow_is_valid(twin _snowflake.shadow_twin) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF twin.is_index THEN
        RETURN (SELECT i.indisvalid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                WHERE i.indrelid = twin.rel AND c.relname = twin.name);
    END IF;
    RETURN (SELECT k.convalidated FROM pg_constraint k WHERE k.conrelid = twin.rel AND k.conname = twin.name);
END
$$;

CREATE FUNCTION _snowflake.shadow_twin_step(twin _snowflake.shadow_twin) RETURNS _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'shadow_twin', twin.rel::text,
        CASE twin.purpose WHEN 'lookup index' THEN 'index a shadow until finish'
                          WHEN 'old key index' THEN 'index the old keys'
                          ELSE format(CASE WHEN twin.original IS NULL THEN 'add a %s until finish'
                                           ELSE 'make its %s again over the shadows' END, twin.purpose) END,
        ARRAY[CASE WHEN twin.is_index
                   THEN format('CREATE %sINDEX CONCURRENTLY %I %s', CASE WHEN twin.is_unique THEN 'UNIQUE ' END,
                               twin.name, twin.definition)
                   ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', twin.rel, twin.name, twin.definition)
              END],
        _snowflake.owner_of(twin.rel), CASE WHEN twin.is_index THEN pg_table_size(twin.rel) END,
        CASE WHEN twin.is_index THEN 'SHARE UPDATE EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END)
$$;
-- What stops this method, though it does not stop the others.

-- What only the methods that rewrite a table can do.
CREATE FUNCTION _snowflake.shadow_model_faults(m _snowflake.migration)
RETURNS TABLE (code text, object text, detail text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    IF k.kind IN ('text', 'digits') AND NOT k.was_renumbered THEN
        RETURN QUERY SELECT 'shadow_key_type', _snowflake.column_name(k.tbl, k.col),
                            'the shadow method converts only integers and UUIDs';
        RETURN;
    END IF;
    RETURN QUERY
    SELECT DISTINCT 'shadow_reference', _snowflake.column_name(f.rel, f.col),
           'the shadow method cannot change a column that ' || fault
    FROM unnest(m.family) f, _snowflake.type_class(f.base_type) class, LATERAL (SELECT CASE
        WHEN f.when_value IS NOT NULL THEN 'holds the key in only some of its rows'
        WHEN f.is_array THEN 'holds an array of keys'
        WHEN f.stays_text OR k.kind = 'integer' AND class IN ('text', 'numeric') THEN 'holds the key as ' || class
        END) found(fault)
    WHERE f.changes AND f.is_root AND fault IS NOT NULL;
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'shadow_late_reference', _snowflake.column_name(f.rel, f.col),
           format('the key has been renumbered, and the shadow method cannot give new IDs to a column that still '
                  'holds old keys, which are in %I', k.keep_old_as)
    FROM (SELECT * FROM unnest(m.family) f
          WHERE f.is_late AND f.is_root AND k.keep_old_as IS NOT NULL AND _snowflake.is_readable(f.rel) OFFSET 0) f
    WHERE CASE WHEN f.remaps THEN true ELSE (SELECT r.found FROM _snowflake.run_on_all_rows(format(
        'SELECT EXISTS (SELECT FROM %1$s r WHERE r.%2$I IS NOT NULL '
        'AND NOT EXISTS (SELECT FROM %3$s k WHERE k.%4$I = r.%2$I))',
        f.rel, f.col, k.tbl, k.col)) AS r(found boolean)) END;
END
$$;

CREATE FUNCTION _snowflake.shadow_table_faults(k _snowflake.key, rel regclass, columns name[])
RETURNS TABLE (code text, detail text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT fault.* FROM pg_class c, LATERAL (VALUES
        ('shadow_name', (
            SELECT format('column %I is in the way of a shadow column; rename it first', a.attname)
            FROM pg_attribute a, unnest(columns) col
            WHERE a.attrelid = rel AND a.attinhcount = 0 AND a.attname = _snowflake.shadow_column(col) LIMIT 1)),
        ('shadow_name', (
            SELECT 'two of its columns have long names that would give the same shadow; rename one first'
            FROM unnest(columns) col HAVING count(*) > count(DISTINCT _snowflake.shadow_column(col)))),
        ('shadow_name', CASE WHEN k.change = 'renumber' AND rel = k.tbl
                                  AND k.keep_old_as = _snowflake.shadow_column(k.col)
            THEN 'keep_old_as is the name of its shadow column; choose another' END),
        ('shadow_name', CASE WHEN NOT c.relispartition
                                  AND _snowflake.shadow_trigger_name(rel, _snowflake.shadow_stem(k)) IS NULL
            THEN 'no trigger name would fire after those of its own triggers; shorten the last one''s name' END),
        ('shadow_owner', CASE WHEN k.change = 'renumber' AND NOT _snowflake.owner_has_rights_of(k.tbl, c.relowner)
            THEN format('its trigger would run as the key''s owner, %1$s, who is not a member of its own, %2$s; '
                        'GRANT %2$s TO %1$s for now, or use the copy method',
                        _snowflake.owner_of(k.tbl)::regrole, c.relowner::regrole) END),
        ('shadow_temporary_table', CASE WHEN c.relpersistence = 't'
            THEN 'it is temporary; use snowflake_migrate()' END),
        ('shadow_replica_rule', (
            SELECT format('rule %I is enabled for replicas, so it would act on the backfill; disable it first',
                          r.rulename)
            FROM pg_rewrite r WHERE r.ev_class = rel AND r.ev_type = '2' AND r.ev_enabled IN ('A', 'R') LIMIT 1)),
        ('shadow_not_null', (
            SELECT format('its NOT NULL constraint %I is not valid; validate or drop it first', x.conname)
            FROM pg_constraint x WHERE x.conrelid = rel AND x.contype = 'n' AND NOT x.convalidated LIMIT 1)),
        ('shadow_replica_identity', (
            SELECT format('publication %I sends its updates, and it has no replica identity, so the backfill cannot '
                          'update it; run ALTER TABLE ... REPLICA IDENTITY FULL first', p.pubname)
            FROM pg_publication p, pg_get_publication_tables(p.pubname::text) published
            WHERE p.pubupdate AND c.relkind = 'r' AND c.relreplident <> 'f'
              AND pg_get_replica_identity_index(rel) IS NULL
              AND published.relid IN (SELECT rel UNION SELECT pg_partition_ancestors(rel)) LIMIT 1)),
        ('shadow_privilege', (
            SELECT format('the migration needs the %s privilege on it', string_agg(privilege, ', '))
            FROM unnest('{SELECT,UPDATE,REFERENCES,TRIGGER}'::text[]) privilege
            WHERE _snowflake.owns(rel) AND NOT has_table_privilege(rel, privilege) HAVING count(*) > 0))
    ) fault(code, detail)
    WHERE c.oid = rel AND fault.detail IS NOT NULL;
END
$$;

-- Whether a view, rule, policy or function takes these tables' columns by position, and would get the wrong ones.
CREATE FUNCTION _snowflake.shadow_is_positional(d _snowflake.dependant, rels regclass[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(d.create_sql) statement WHERE _snowflake.aliases_columns(statement, rels))
        OR CASE d.kind
           WHEN 'rule' THEN (SELECT _snowflake.builds_rows(r.ev_action, rels) FROM pg_rewrite r WHERE r.oid = d.objid)
           WHEN 'policy' THEN (
               SELECT _snowflake.builds_rows(p.polqual, rels) OR _snowflake.builds_rows(p.polwithcheck, rels)
               FROM pg_policy p WHERE p.oid = d.objid)
           WHEN 'function' THEN (
               SELECT _snowflake.builds_rows(p.prosqlbody, rels) OR t.typrelid = ANY (rels::oid[])
               FROM pg_proc p JOIN pg_type t ON t.oid = p.prorettype WHERE p.oid = d.objid)
           ELSE (SELECT _snowflake.builds_rows(r.ev_action, rels) FROM pg_rewrite r
                 WHERE r.ev_class = d.objid AND r.ev_type = '1') END;
END
$$;

CREATE FUNCTION _snowflake.shadow_dependant_faults(m _snowflake.migration)
RETURNS TABLE (code text, object text, detail text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rels regclass[] := ARRAY(SELECT t.rel FROM _snowflake.shadow_tables(m.family) t);
BEGIN
    RETURN QUERY
    SELECT 'shadow_exclusion', d.object,
           'an exclusion constraint cannot be built concurrently; drop it for now, or use the copy method'
    FROM unnest(m.dependants) d JOIN pg_index i ON i.indexrelid = _snowflake.index_of(d) WHERE i.indisexclusion;
    RETURN QUERY
    SELECT 'shadow_key_order', d.object,
           'it may compare the order of two keys, which renumbering changes; drop it first'
    FROM unnest(m.dependants) d JOIN pg_constraint x ON d.kind = 'check' AND x.oid = d.objid
    WHERE _snowflake.orders_columns(x.conbin, ARRAY(SELECT f.attnum FROM unnest(m.family) f
                                                    WHERE f.rel = d.rel AND f.remaps));
    RETURN QUERY
    SELECT 'shadow_positional_read', d.object, 'it takes a table''s columns by position, and the key moves to the last '
                                               'place; change or drop it first, or use the copy method'
    FROM unnest(m.dependants) d
    WHERE CASE WHEN d.kind IN ('view', 'materialized view', 'rule', 'policy', 'function')
               THEN _snowflake.shadow_is_positional(d, rels) END;
    RETURN QUERY  -- PostgreSQL 14 does not record which columns of a function's result a view uses
    SELECT DISTINCT 'shadow_positional_read', r.ev_class::regclass::text,
           format('it reads rows of %s from a function, and would lose the key; change or drop it first',
                  c.oid::regclass)
    FROM pg_class c JOIN pg_proc p ON p.prorettype = c.reltype
    JOIN pg_depend d ON (d.classid, d.refclassid, d.refobjid) = ('pg_rewrite'::regclass, 'pg_proc'::regclass, p.oid)
    JOIN pg_rewrite r ON r.oid = d.objid
    WHERE c.oid = ANY (rels::oid[]) AND current_setting('server_version_num')::int < 150000;
END
$$;

CREATE FUNCTION _snowflake.shadow_schema_privileges(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH home AS (
        SELECT c.relnamespace AS schema, c.relowner AS owner
        FROM pg_class c WHERE c.oid = (_snowflake.shadow_key(m)).tbl
    ), need(role, privilege, schema) AS (
        SELECT current_user, 'CREATE', home.schema FROM home
        UNION
        SELECT current_user, 'CREATE', c.relnamespace
        FROM unnest(_snowflake.shadow_twins(m)) twin JOIN pg_class c ON c.oid = twin.rel WHERE twin.is_index
        UNION  -- to be given its table's trigger function
        SELECT pg_get_userbyid(t.owner), 'CREATE', home.schema FROM _snowflake.shadow_tables(m.family) t, home
        WHERE NOT t.is_partition AND NOT current_setting('is_superuser')::boolean
        UNION  -- checks are validated as their table's owner, and a renumbering's triggers run as the key's
        SELECT pg_get_userbyid(c.relowner), 'USAGE', c.relnamespace
        FROM _snowflake.shadow_tables(m.family) t JOIN pg_class c ON c.oid = t.rel
    )
    SELECT 'blocker', 'shadow_privilege', 'schema ' || schema::regnamespace::text,
           format('the shadow method needs the %s privilege on it for role %I', privilege, role),
           format('GRANT %s ON SCHEMA %s TO %I', privilege, schema::regnamespace, role),
           ARRAY[(_snowflake.shadow_key(m)).number]
    FROM need WHERE NOT has_schema_privilege(role, schema, privilege)
$$;

-- Triggers show another role's migration too, whose record we cannot see.
CREATE FUNCTION _snowflake.shadow_other_migrations(family _snowflake.member[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'under_way', f.rel::text, 'it is part of another online migration; finish or abort that first',
           NULL, array_agg(DISTINCT f.key_number)
    FROM unnest(family) f JOIN pg_trigger t ON t.tgrelid = f.rel
    WHERE t.tgparentid = 0 AND _snowflake.shadow_is_own_name(t.tgname) GROUP BY f.rel
$$;

-- It is the client that runs CREATE INDEX CONCURRENTLY.
CREATE FUNCTION _snowflake.shadow_literal_blockers(k _snowflake.key, twin _snowflake.shadow_twin)
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shadow_index_literal', 'an index of ' || twin.rel::text,
           format('it has a constant whose reading can run a domain''s check, with your rights; connect as role %s, '
                  'or use the copy method', owner::regrole), NULL, ARRAY[k.number]
    FROM _snowflake.owner_of(twin.rel) owner
    WHERE twin.is_index AND _snowflake.is_for_owner_only(ARRAY[twin.definition], owner)
$$;

CREATE FUNCTION _snowflake.shadow_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    RETURN QUERY
    SELECT 'blocker', f.code, f.object, f.detail || '; use the copy method, snowflake_migrate_online()', NULL,
           ARRAY[k.number]
    FROM _snowflake.shadow_model_faults(m) f;
    IF FOUND OR cardinality(m.changes) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'blocker', f.code, t.rel::text, f.detail, NULL, ARRAY[k.number]
    FROM _snowflake.shadow_tables(m.family) t, _snowflake.shadow_table_faults(k, t.rel, t.columns) f;
    RETURN QUERY
    SELECT 'blocker', f.code, f.object, f.detail, NULL, ARRAY[k.number] FROM _snowflake.shadow_dependant_faults(m) f;
    RETURN QUERY SELECT * FROM _snowflake.shadow_schema_privileges(m);
    RETURN QUERY
    SELECT b.* FROM unnest(_snowflake.shadow_twins(m)) twin, _snowflake.shadow_literal_blockers(k, twin) b;
END
$$;
-- What an application meets under this method, and not under the others.

-- Shadows are added in the order of their originals, a child's own before those that it inherits.
CREATE FUNCTION _snowflake.shadow_column_order(m _snowflake.migration, rel regclass, OUT before text, OUT after text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum),
           concat_ws(', ',
               string_agg(quote_ident(CASE WHEN c.col IS NULL THEN a.attname ELSE c.keep_old_as END),
                          ', ' ORDER BY a.attnum),
               string_agg(quote_ident(c.col), ', ' ORDER BY NOT a.attislocal, a.attnum))
    FROM pg_attribute a LEFT JOIN unnest(m.changes) c ON (c.rel, c.attnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = shadow_column_order.rel AND a.attnum > 0 AND NOT a.attisdropped
$$;

CREATE FUNCTION _snowflake.shadow_position_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers int[] := ARRAY[(_snowflake.shadow_key(m)).number];
BEGIN
    RETURN QUERY
    SELECT 'blocker', 'positional_write', 'function ' || w.routine::text,
           format('it writes or copies a row of %s by position (%s), and the key moves to the last place; name the '
                  'columns there, or use the copy method', w.rel, w.statement), NULL, numbers
    FROM _snowflake.positional_writers(ARRAY(SELECT c.rel FROM unnest(m.changes) c), (m.job).search_path) w;
    RETURN QUERY
    SELECT 'warning', 'column_order', t.rel::text,
           format('its columns are (%s) now, and will be (%s). ', columns.before, columns.after)
           || CASE WHEN columns.before = columns.after
                   THEN 'Until finish it has shadows too, which breaks COPY without a column list '
                        'and INSERT ... SELECT *'
                   ELSE 'So positional INSERT and COPY, which have no column list, can put values in the wrong columns '
                        'with no error; name the columns in every write, or use the copy method' END, NULL, numbers
    FROM _snowflake.shadow_tables(m.family) t, _snowflake.shadow_column_order(m, t.rel) columns
    WHERE NOT t.is_partition;
END
$$;

CREATE FUNCTION _snowflake.shadow_cautions(m _snowflake.migration) RETURNS TABLE (code text, object text, detail text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'shadow_cached_plans', min(k.tbl::text),
           format('prepared statements that return the key, or SELECT *, from %s fail once with "cached plan must not '
                  'change result type" at start or finish; prepare them again, or reconnect',
                  string_agg(t.rel::text, ', '))
    FROM unnest((m.job).keys) k, _snowflake.shadow_tables(m.family) t WHERE NOT t.is_partition
    UNION ALL
    SELECT 'shadow_subscribers', 'publication ' || quote_ident(p.pubname),
           format('logical subscribers need the change first: before start, add the _new columns of %s there%s',
                  string_agg(DISTINCT t.rel::text, ', '),
                  CASE WHEN _snowflake.shadow_renumbers(m) THEN ', and the map''s tables if they will be published' END)
    FROM pg_publication p, pg_get_publication_tables(p.pubname::text) published
    JOIN _snowflake.shadow_tables(m.family) t ON t.rel = published.relid GROUP BY p.pubname
    UNION ALL
    SELECT DISTINCT 'shadow_row_function', 'function ' || d.objid::regprocedure::text,
           format('it takes or returns rows of %s, whose columns change at start and at finish', t.rel)
    FROM _snowflake.shadow_tables(m.family) t JOIN pg_class c ON c.oid = t.rel
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.classid) = ('pg_type'::regclass, c.reltype, 'pg_proc'::regclass)
    UNION ALL
    SELECT 'shadow_materialized_view', d.object, 'it is filled after the swap commits, and its readers wait until then'
    FROM unnest(m.dependants) d WHERE d.contents IS NOT NULL
    UNION ALL
    SELECT 'shadow_deferrable_key', d.object,
           'its twin on the shadows cannot be deferred, so from the indexes phase until finish even a passing '
           'duplicate is an error'
    FROM unnest(m.dependants) d JOIN pg_constraint x ON x.oid = d.objid WHERE d.kind = 'key' AND x.condeferrable
    UNION ALL
    SELECT 'shadow_old_key_range', _snowflake.column_name(k.tbl, k.keep_old_as),
           format('it stays %s, so drop it or its default before its sequence runs out', f.base_type)
    FROM unnest((m.job).keys) k, unnest(m.family) f
    WHERE f.remaps AND f.is_key AND f.is_root AND f.base_type IN ('int2'::regtype, 'int4'::regtype)
    UNION ALL
    SELECT 'hidden_replica_lag', 'replicas',
           format('without the privileges of pg_read_all_stats, role %I can pause the backfill only for replicas that '
                  'use a replication slot', current_user)
    WHERE EXISTS (SELECT FROM pg_stat_replication r WHERE r.state IS NULL)
$$;
-- The first phase.

-- A key's options, in a form that can be compared and shown.
CREATE FUNCTION _snowflake.shadow_options(k _snowflake.key) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'key', k.col, 'time_from', k.time_from, 'time_zone', k.time_zone, 'bad_time', k.bad_time,
        'keep_old_as', k.keep_old_as, 'layout', k.layout, 'worker', k.worker,
        'also', ARRAY(SELECT DISTINCT _snowflake.column_name(r.rel, r.col) FROM unnest(k.also) r ORDER BY 1))
$$;

-- Whether this call only repeats an earlier one. It may leave options out, but not change them.
CREATE FUNCTION _snowflake.shadow_is_started(request _snowflake.request) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := request.tables[1];
    state _snowflake.shadow_state := _snowflake.shadow_find(tbl, NULL);
    asked jsonb;
    differences text;
BEGIN
    IF state.phase IS NULL OR state.phase IN ('widened', 'done') THEN
        RETURN false;
    END IF;
    request.key := coalesce(request.key, (state.key).col);
    PERFORM _snowflake.check_request(request);
    asked := _snowflake.shadow_options((_snowflake.job_for(request, _snowflake.requested_columns(request), 1)).keys[1]);
    SELECT string_agg(format('%s => %s', had.key, coalesce(had.value, 'NULL')), ', ') INTO differences
    FROM jsonb_each_text(_snowflake.shadow_options(state.key)) had
    WHERE to_jsonb(request)->>had.key IS NOT NULL AND had.value IS DISTINCT FROM asked->>had.key;
    IF differences IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started with other options', tbl),
            DETAIL = format('It has %s.', differences),
            HINT = 'Leave those options out to resume it, or abort it first.';
    END IF;
    RAISE NOTICE 'the migration of % is already started, and is in phase %', tbl, state.phase;
    RETURN true;
END
$$;

CREATE FUNCTION _snowflake.shadow_awaits_activation(m _snowflake.migration) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (m.job).activate AND cardinality(m.changes) = 0 AND EXISTS (
        SELECT FROM unnest((m.job).keys) k, _snowflake.record_of(k.tbl, k.col) r
        WHERE r->>'phase' = 'widened' AND r->'options'->>'layout' = k.layout::text)
$$;

CREATE FUNCTION _snowflake.shadow_record_start(m _snowflake.migration, details jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    PERFORM _snowflake.save(m.job, 'backfill');
    PERFORM _snowflake.shadow_advance(k, CASE WHEN cardinality(m.changes) = 0 THEN 'ready' ELSE 'backfill' END,
                                      details);
    UPDATE _snowflake.state s
    SET rows_done = 0, rows_total = (SELECT coalesce(sum(_snowflake.estimate_rows(t.rel)), 0)
                                     FROM _snowflake.shadow_tables(m.family) t WHERE t.kind = 'r')
    WHERE s.tbl = k.tbl AND s.key = k.col;
END
$$;

-- Everything is worked out before the tables are locked. The fingerprint is taken before the review, so a change
-- that slips in meanwhile is found later, like any other.
CREATE FUNCTION _snowflake.shadow_start(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job;
    m _snowflake.migration;
    k _snowflake.key;
    details jsonb;
    steps _snowflake.step[];
BEGIN
    PERFORM _snowflake.claim(request.tables, false);
    IF _snowflake.shadow_is_started(request) THEN
        RETURN;
    END IF;
    job := _snowflake.shadow_job(_snowflake.job_of(request));
    PERFORM _snowflake.shadow_lock_to_read(job);
    m := _snowflake.shadow_discover(job, NULL);
    k := _snowflake.shadow_key(m);
    IF _snowflake.shadow_awaits_activation(m) THEN
        RAISE NOTICE '% is already widened; only activation is left', _snowflake.column_name(k.tbl, k.col);
        RETURN;
    END IF;
    details := _snowflake.shadow_new_details(m);
    details := details || jsonb_build_object(
        'fingerprint', _snowflake.schema_fingerprint(_snowflake.shadow_schema_items(m, details)));
    IF cardinality((_snowflake.review(job, ARRAY(SELECT f FROM _snowflake.shadow_findings(m) f))).job.keys) = 0 THEN
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_record_start(m, details);
    steps := ARRAY(SELECT s FROM _snowflake.shadow_start_steps(m, details) s);

    PERFORM _snowflake.lock(job, ARRAY(SELECT t.rel FROM _snowflake.shadow_tables(m.family) t), 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.shadow_other_migrations(m.family) f));
    PERFORM _snowflake.run(job, steps);
    RAISE NOTICE 'started the online migration of %', _snowflake.column_name(k.tbl, k.col);
END
$$;
-- Fills the shadows of the rows that were there before the triggers.
--
-- Batches are ranges of ctid, a key that every table has and that reads it in storage order. Any row version written
-- later is in step already, so one pass over the pages that exist at the outset is enough. A table's cursor has:
--   stamp, file   its trigger and storage; the pass starts again if either changes
--   pages, rows   its size at the outset
--   next, stop    the pages left in this pass
--   again         the first and last page of any that had locked rows, for another pass

-- The pass over one table.
CREATE TYPE _snowflake.shadow_pass AS (
    pace          _snowflake.pace,
    rel           regclass,  -- NULL once the pass has ended
    assignments   text,      -- the SET list that puts a row aliased t in step
    is_stale      text,      -- the condition that it is not
    batch_pages   bigint,    -- adjusted so that a batch takes about 40 ms
    rows_per_page float8     -- the most seen in this table
);

CREATE FUNCTION _snowflake.shadow_begin_pass(m _snowflake.migration, details jsonb, rel regclass, pace _snowflake.pace)
RETURNS _snowflake.shadow_pass LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pace, shadow_begin_pass.rel,
           string_agg(format(CASE WHEN f.remaps THEN '%1$I = coalesce(%3$s, %4$s(%5$s, %6$L))' ELSE '%1$I = t.%2$I' END,
                             shadow, f.col, mapped, _snowflake.shadow_object(details, 'id'), old_id,
                             NOT f.is_key), ', '),
           string_agg(format(CASE WHEN f.remaps THEN 'CASE WHEN t.%1$I IS NULL THEN t.%2$I IS NOT NULL '
                                                     'ELSE t.%1$I IS DISTINCT FROM %3$s END'
                                  ELSE 't.%1$I IS DISTINCT FROM t.%2$I' END, shadow, f.col, mapped), ' OR '),
           NULL::bigint, NULL::float8
    FROM unnest(m.family) f, _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_old_id_sql(_snowflake.shadow_key(m), f, 't') old_id,
         format('(SELECT map.new_id FROM %s map WHERE map.old_id = %s)', _snowflake.shadow_object(details, 'map'),
                old_id) mapped
    WHERE f.rel = shadow_begin_pass.rel AND f.changes
$$;

-- Holding some rows while waiting for another would delay the application, or deadlock with it. So after a brief wait
-- the batch is done again without the locked rows, and is_complete is false.
CREATE FUNCTION _snowflake.shadow_fill_pages(
    job _snowflake.job, pass _snowflake.shadow_pass, first bigint, stop bigint,
    OUT written bigint, OUT is_complete boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '25ms' SET enable_seqscan = off
SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    wanted text := format('t.ctid >= ''(%s,0)'' AND t.ctid < ''(%s,0)'' AND (%s)', first, stop, pass.is_stale);
    update_where text := format('UPDATE ONLY %s t SET %s WHERE ', pass.rel, pass.assignments);
    statements text[] := ARRAY[update_where || wanted, update_where || format(
        't.ctid = ANY (ARRAY(SELECT t.ctid FROM ONLY %s t WHERE %s FOR NO KEY UPDATE SKIP LOCKED))', pass.rel, wanted)];
    statement text;
BEGIN
    PERFORM set_config('search_path', _snowflake.user_path(job), true);
    written := 0;
    is_complete := true;
    FOREACH statement IN ARRAY statements LOOP
        BEGIN
            SELECT n INTO written FROM _snowflake.run_on_all_rows(statement) AS t(n bigint);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
            is_complete := false;
        END;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.shadow_rows_passed(cursor jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN cursor ? 'passed' OR (cursor->>'pages')::bigint = 0 THEN (cursor->>'rows')::bigint
                ELSE ((cursor->>'rows')::numeric * (cursor->>'next')::bigint / (cursor->>'pages')::bigint)::bigint END
$$;

-- The cursor after the pages up to `reached` have been tried.
CREATE FUNCTION _snowflake.shadow_move_cursor(cursor jsonb, reached bigint, is_complete boolean) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT is_complete THEN
        cursor := cursor || jsonb_build_object(
            'again', jsonb_build_array(coalesce(cursor->'again'->0, cursor->'next'), reached));
    END IF;
    IF reached < (cursor->>'stop')::bigint THEN
        RETURN cursor || jsonb_build_object('next', reached);
    END IF;
    RETURN cursor - 'again' || jsonb_build_object('passed', true, 'next', coalesce(cursor->'again'->0, '0'),
                                                  'stop', coalesce(cursor->'again'->1, '0'));
END
$$;

CREATE FUNCTION _snowflake.shadow_record_batch(k _snowflake.key, pass _snowflake.shadow_pass, cursor jsonb, moved jsonb)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    passed bigint := _snowflake.shadow_rows_passed(moved) - _snowflake.shadow_rows_passed(cursor);
    done bigint;
    total bigint;
BEGIN
    UPDATE _snowflake.state s
    SET details = jsonb_set(s.details, ARRAY['cursors', pass.rel::text], moved), updated_at = clock_timestamp(),
        rows_done = s.rows_done + passed
    WHERE s.tbl = k.tbl AND s.key = k.col RETURNING s.rows_done, s.rows_total INTO done, total;
    RETURN _snowflake.report_progress(pass.pace, done - passed, done, total);
END
$$;

-- The commit waits for the disk, which keeps the backfill from piling up WAL that the application's commits would
-- have to flush. It does not wait for a standby, with its rows locked.
CREATE FUNCTION _snowflake.shadow_batch(state _snowflake.shadow_state, pass _snowflake.shadow_pass)
RETURNS _snowflake.shadow_pass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET quote_all_identifiers = off AS $$
DECLARE
    cursor jsonb := (SELECT s.details->'cursors'->(pass.rel::text) FROM _snowflake.state s
                     WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col);
    first bigint := (cursor->>'next')::bigint;
    stop bigint := least(first + coalesce(pass.batch_pages, 1), (cursor->>'stop')::bigint);
    began_at timestamptz := clock_timestamp();
    result record;
    took_s numeric;
BEGIN
    IF cursor IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s was renamed during its backfill', pass.rel), HINT = 'Run the backfill again.';
    END IF;
    PERFORM set_config('synchronous_commit', 'local', true);
    SELECT * INTO result FROM _snowflake.shadow_fill_pages(state.job, pass, first, stop);
    pass.rows_per_page := greatest(pass.rows_per_page, result.written::float8 / (stop - first), 1,
                                   (cursor->>'rows')::float8 / (cursor->>'pages')::bigint);
    took_s := greatest(extract(epoch FROM clock_timestamp() - began_at), 0.01);
    pass.batch_pages := greatest(1, least(floor((pass.pace).batch_rows / pass.rows_per_page),
                                          ceil((stop - first) * 0.04 / took_s)))::bigint;
    IF (cursor->>'file')::oid = pg_relation_filenode(pass.rel) THEN
        pass.pace := _snowflake.shadow_record_batch(
            state.key, pass, cursor, _snowflake.shadow_move_cursor(cursor, stop, result.is_complete));
        pass.rel := CASE WHEN stop < (cursor->>'stop')::bigint THEN pass.rel END;
    ELSE
        pass.rel := NULL;
    END IF;
    RETURN pass;
END
$$;

CREATE FUNCTION _snowflake.shadow_current_cursor(cursor jsonb, rel regclass, stamp text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    file oid := pg_relation_filenode(rel);
    pages bigint := pg_relation_size(rel) / current_setting('block_size')::int;
BEGIN
    IF cursor->>'stamp' = stamp AND ((cursor->>'file')::oid = file OR cursor->'stop' = '0') THEN
        RETURN cursor;
    END IF;
    RETURN jsonb_build_object('stamp', stamp, 'file', file, 'pages', pages, 'next', 0, 'stop', pages,
                              'rows', _snowflake.estimate_rows(rel));
END
$$;

-- Brings the cursors up to date, and returns the tables that have pages left, the key's first.
CREATE FUNCTION _snowflake.shadow_unfilled(state _snowflake.shadow_state, family _snowflake.member[]) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    k _snowflake.key := state.key;
    present jsonb := (_snowflake.shadow_find(k.tbl, k.col)).details;
    totals record;
BEGIN
    SELECT coalesce(jsonb_object_agg(t.rel::text, cursor), '{}') AS cursors,
           array_agg(t.rel ORDER BY t.ordinality) FILTER (WHERE cursor->'stop' <> '0') AS rels,
           coalesce(sum((cursor->>'rows')::bigint), 0) AS total,
           coalesce(sum(_snowflake.shadow_rows_passed(cursor)), 0) AS done
    INTO totals
    FROM _snowflake.shadow_tables(family) WITH ORDINALITY t
    JOIN _snowflake.shadow_triggers(present) sync USING (rel),
    _snowflake.shadow_current_cursor(present->'cursors'->(t.rel::text), t.rel, sync.stamp) cursor
    WHERE t.kind = 'r';
    UPDATE _snowflake.state s SET rows_done = totals.done, rows_total = totals.total
    WHERE s.tbl = k.tbl AND s.key = k.col;
    PERFORM _snowflake.shadow_advance(k, CASE WHEN totals.rels IS NULL THEN state.phase ELSE 'backfill' END,
                                      jsonb_build_object('cursors', totals.cursors));
    IF totals.rels IS NOT NULL AND totals.done = totals.total THEN
        PERFORM pg_sleep(0.1);  -- only locked rows are left
    END IF;
    RETURN totals.rels;
END
$$;

CREATE FUNCTION _snowflake.shadow_end_backfill(state _snowflake.shadow_state, pace _snowflake.pace) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.phase = 'backfill' OR pace.began_at IS NOT NULL THEN
        PERFORM _snowflake.shadow_advance(state.key, 'indexes');
        PERFORM _snowflake.announce_progress(pace, s.rows_total, s.rows_total)
        FROM _snowflake.state s WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col;
    END IF;
END
$$;

-- A procedure that commits cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE _snowflake.shadow_fill_tables(
    state _snowflake.shadow_state, m _snowflake.migration, pace _snowflake.pace)
LANGUAGE plpgsql AS $$
DECLARE
    pass _snowflake.shadow_pass;
    unfilled pg_catalog.regclass[];
    rel pg_catalog.regclass;
BEGIN
    pass.pace := pace;
    LOOP
        unfilled := _snowflake.shadow_unfilled(state, m.family);
        EXIT WHEN unfilled IS NULL;
        FOREACH rel IN ARRAY unfilled LOOP
            pass := _snowflake.shadow_begin_pass(m, state.details, rel, pass.pace);
            WHILE pass.rel IS NOT NULL LOOP
                COMMIT;
                pass.pace := _snowflake.rest(pass.pace);
                CONTINUE WHEN (pass.pace).is_paused;
                pass := _snowflake.shadow_batch(state, pass);
            END LOOP;
            COMMIT;
        END LOOP;
    END LOOP;
    PERFORM _snowflake.shadow_end_backfill(state, pass.pace);
END
$$;
-- Makes the twins.

-- A twin of a changed definition would outlast the undoing of that change, and the swap would put it in place.
CREATE FUNCTION _snowflake.shadow_due_twins(state _snowflake.shadow_state) RETURNS _snowflake.shadow_twin[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    tbl regclass := (state.key).tbl;
    m _snowflake.migration;
BEGIN
    IF state.phase = 'backfill' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('the backfill of %s is not complete', tbl),
            HINT = format('First run: %s;', _snowflake.shadow_command(tbl, state.phase));
    END IF;
    m := _snowflake.shadow_discover(state.job, state.details);
    PERFORM _snowflake.shadow_refuse(tbl, ARRAY(
        SELECT format('%s: %s', c.object, c.problem) FROM _snowflake.shadow_schema_changes(m, state.details) c));
    RETURN _snowflake.shadow_twins(m);
END
$$;

-- Renames those triggers of a twin foreign key that would fire before an original's. The server calls them
-- RI_ConstraintTrigger_a_<OID> or ..._c_<OID>, and a letter sorts after any digit.
CREATE FUNCTION _snowflake.shadow_trigger_order_sql(twin _snowflake.shadow_twin) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT format('ALTER TRIGGER %I ON %s RENAME TO %I', t.tgname, t.tgrelid::regclass, last_name)
        FROM pg_constraint k JOIN pg_trigger t ON t.tgconstraint = k.oid,
             left(t.tgname, length('RI_ConstraintTrigger_a_')) kind,
             concat(kind, 'z', lpad(t.oid::text, 10, '0')) last_name
        WHERE twin.purpose = 'foreign key' AND (k.conrelid, k.conname) = (twin.rel, twin.name)
          AND t.tgname <> last_name AND EXISTS (
              SELECT FROM pg_trigger later JOIN pg_constraint original ON original.oid = later.tgconstraint
              WHERE later.tgrelid = t.tgrelid AND later.tgname > t.tgname AND starts_with(later.tgname, kind)
                AND NOT _snowflake.shadow_is_own_name(original.conname)))
$$;

CREATE FUNCTION _snowflake.shadow_is_in_place(twin _snowflake.shadow_twin) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN twin.is_index THEN is_valid IS TRUE
                ELSE is_valid IS NOT NULL AND _snowflake.shadow_trigger_order_sql(twin) = '{}' END
    FROM _snowflake.shadow_is_valid(twin) is_valid
$$;

-- A concurrent build that was cut short leaves an invalid index, which has to go first.
CREATE FUNCTION _snowflake.shadow_index_statements(state _snowflake.shadow_state) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    twin _snowflake.shadow_twin;
    lacks_constraints boolean := state.phase = 'indexes';
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT 'SET default_tablespace = ''''' WHERE current_setting('default_tablespace') <> '';
    RETURN QUERY SELECT 'SET standard_conforming_strings = on'
    WHERE current_setting('standard_conforming_strings') <> 'on';
    FOREACH twin IN ARRAY _snowflake.shadow_due_twins(state) LOOP
        CONTINUE WHEN _snowflake.shadow_is_in_place(twin);
        IF twin.is_index THEN
            PERFORM _snowflake.refuse(state.job,
                                      ARRAY(SELECT b FROM _snowflake.shadow_literal_blockers(state.key, twin) b));
            RETURN QUERY SELECT 'DROP INDEX CONCURRENTLY ' || _snowflake.shadow_index_name(twin)
            WHERE NOT _snowflake.shadow_is_valid(twin);
            RETURN QUERY SELECT unnest((_snowflake.shadow_twin_step(twin)).statements);
        ELSE
            lacks_constraints := true;
        END IF;
    END LOOP;
    RETURN QUERY
    SELECT format('CALL _snowflake.shadow_add_constraints(%L, lock_timeout => %L, retries => %s)', (state.key).tbl,
                  (state.job).lock_timeout, (state.job).retries)
    WHERE lacks_constraints;
END
$$;

CREATE FUNCTION _snowflake.shadow_add_constraint(job _snowflake.job, twin _snowflake.shadow_twin) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step _snowflake.step := _snowflake.shadow_twin_step(twin);
BEGIN
    IF _snowflake.shadow_is_in_place(twin) THEN
        RETURN;
    ELSIF twin.is_index THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('index %I has not been built', twin.name),
            HINT = 'Run the statements that snowflake_migrate_indexes() returns, in their order.';
    END IF;
    PERFORM _snowflake.lock(job, CASE twin.purpose WHEN 'check' THEN ARRAY(SELECT _snowflake.table_tree(twin.rel))
                                                   ELSE ARRAY[twin.rel, twin.refers_to] END, step.lock);
    IF _snowflake.shadow_is_valid(twin) IS NULL THEN
        PERFORM _snowflake.run(job, ARRAY[step]);
    END IF;
    step.statements := _snowflake.shadow_trigger_order_sql(twin);
    PERFORM _snowflake.run(job, ARRAY[step]);
END
$$;

-- Adds each constraint NOT VALID, in a transaction of its own; verification validates them. A procedure that commits
-- cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE _snowflake.shadow_add_constraints(tbl regclass, lock_timeout text, retries int)
LANGUAGE plpgsql AS $$
DECLARE
    state _snowflake.shadow_state := _snowflake.shadow_resume(tbl, NULL, lock_timeout, retries);
    twin _snowflake.shadow_twin;
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RETURN;
    END IF;
    PERFORM _snowflake.claim(ARRAY[tbl], true);
    FOREACH twin IN ARRAY _snowflake.shadow_due_twins(state) LOOP
        COMMIT;
        PERFORM _snowflake.shadow_add_constraint(state.job, twin);
    END LOOP;
    PERFORM _snowflake.shadow_advance(state.key, 'verify');
    PERFORM _snowflake.release_claim(tbl);
END
$$;
-- Shows that the shadows can take over. Rows are read once, here; README.md says what keeps the result true.

-- What the catalog shows to be wrong.
CREATE FUNCTION _snowflake.shadow_structure_problems(
    state _snowflake.shadow_state, m _snowflake.migration, twins _snowflake.shadow_twin[])
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.shadow_schema_changes(m, state.details);
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT t.rel::text, CASE WHEN sync.name IS NULL THEN 'its trigger has been dropped; abort and start again'
                             ELSE format('its trigger does not always fire; run ALTER TABLE %s '
                                         'ENABLE ALWAYS TRIGGER %I, then the backfill', t.rel, sync.name) END
    FROM _snowflake.shadow_tables(m.family) t LEFT JOIN _snowflake.shadow_triggers(state.details) sync USING (rel)
    WHERE sync.is_always IS NOT TRUE;
    IF state.phase = 'backfill' THEN
        RETURN QUERY SELECT (state.key).tbl::text, 'the backfill is not complete; run snowflake_migrate_backfill()';
        RETURN;
    END IF;
    RETURN QUERY
    SELECT twin.rel::text,
           format('%I is missing or invalid; run the statements of snowflake_migrate_indexes()', twin.name)
    FROM unnest(twins) twin, _snowflake.shadow_is_valid(twin) is_valid
    WHERE is_valid IS NULL OR NOT is_valid AND twin.is_index;
END
$$;

-- A reference to a key that never existed has been given an ID that means nothing. The map marks the few keys that it
-- first met in a child, so this reads little, and the swap can repeat it.
CREATE FUNCTION _snowflake.shadow_orphans(state _snowflake.shadow_state, family _snowflake.member[])
RETURNS TABLE (object text, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_mergejoin = off
SET enable_hashjoin = off SET jit = off AS $$
DECLARE
    k _snowflake.key := state.key;
BEGIN
    RETURN QUERY
    SELECT _snowflake.column_name(f.rel, f.col),
           format('%s of its values (such as %s) have no parent in %s; delete or correct those rows', n, sample, k.tbl)
    FROM (SELECT * FROM unnest(family) f WHERE f.remaps AND f.is_root AND NOT f.is_key OFFSET 0) f,
         _snowflake.run_on_all_rows(format(
             'SELECT count(*), min(old_id::text) FROM %s map WHERE from_child '
             'AND NOT EXISTS (SELECT FROM %s t WHERE t.%I = map.new_id OFFSET 0) '
             'AND EXISTS (SELECT FROM %s t WHERE t.%I = map.new_id OFFSET 0)',
             _snowflake.shadow_object(state.details, 'map'), k.tbl, _snowflake.shadow_column(k.col),
             f.rel, _snowflake.shadow_column(f.col))) AS orphans(n bigint, sample text)
    WHERE n > 0;
END
$$;

-- A widening needs no such count: its sync checks compare the values themselves.
CREATE FUNCTION _snowflake.shadow_misnumbered(state _snowflake.shadow_state, family _snowflake.member[])
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT _snowflake.column_name(f.rel, f.col),
           format('its shadow is missing or wrong in %s rows; run the backfill again', n)
    FROM (SELECT * FROM unnest(family) f WHERE f.remaps AND f.is_root OFFSET 0) f,
         _snowflake.run_on_all_rows(format(
             'SELECT count(*) FROM %1$s t LEFT JOIN %2$s map ON map.old_id = %3$s '
             'WHERE t.%4$I IS DISTINCT FROM map.new_id OR t.%4$I IS NULL AND t.%5$I IS NOT NULL',
             f.rel, _snowflake.shadow_object(state.details, 'map'), _snowflake.shadow_old_id_sql(state.key, f, 't'),
             _snowflake.shadow_column(f.col), f.col)) AS wrong(n bigint)
    WHERE n > 0;
END
$$;

-- The error that validating a constraint gives, or NULL.
CREATE FUNCTION _snowflake.shadow_validate(job _snowflake.job, rel regclass, name name) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    detail text;
BEGIN
    PERFORM set_config('search_path', _snowflake.user_path(job), true);
    PERFORM _snowflake.validate_on_all_rows(rel, name);
    RETURN NULL;
EXCEPTION WHEN integrity_constraint_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RETURN concat_ws(': ', SQLERRM, nullif(detail, ''));
END
$$;

CREATE FUNCTION _snowflake.shadow_row_problems(
    state _snowflake.shadow_state, family _snowflake.member[], twins _snowflake.shadow_twin[])
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    twin _snowflake.shadow_twin;
    is_stale boolean;
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.shadow_misnumbered(state, family);
    is_stale := FOUND;
    FOREACH twin IN ARRAY twins LOOP
        CONTINUE WHEN is_stale OR _snowflake.shadow_is_valid(twin);
        object := twin.rel::text;
        problem := _snowflake.shadow_validate(state.job, twin.rel, twin.name);
        CONTINUE WHEN problem IS NULL;
        is_stale := twin.purpose IN ('sync check', 'not-null check');
        IF is_stale THEN
            problem := 'some of its shadows are missing or wrong; run the backfill again';
        END IF;
        RETURN NEXT;
    END LOOP;
    IF is_stale THEN
        PERFORM _snowflake.shadow_advance(state.key, 'backfill', '{"cursors": {}}');
    ELSE
        RETURN QUERY SELECT * FROM _snowflake.shadow_orphans(state, family);
    END IF;
END
$$;

-- The shadows are analyzed now, so that the swap leaves the planner nothing to guess.
CREATE FUNCTION _snowflake.shadow_verify(state _snowflake.shadow_state) RETURNS TABLE (object text, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job := state.job;
    stamp text := _snowflake.shadow_stamp(state.details);
    m _snowflake.migration;
    twins _snowflake.shadow_twin[];
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE NOTICE 'the migration of % is past its swap; nothing to verify', (state.key).tbl;
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_lock_to_read(job);
    m := _snowflake.shadow_discover(job, state.details);
    twins := _snowflake.shadow_twins(m);
    PERFORM _snowflake.shadow_advance(state.key, CASE state.phase WHEN 'ready' THEN 'verify' ELSE state.phase END,
                                      '{"verified": null}');
    RETURN QUERY SELECT * FROM _snowflake.shadow_structure_problems(state, m, twins);
    IF NOT FOUND THEN
        RETURN QUERY SELECT * FROM _snowflake.shadow_row_problems(state, m.family, twins);
    END IF;
    IF FOUND THEN
        RETURN;
    END IF;
    job.lock_timeout := '0';  -- nothing queues behind ANALYZE
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.analyze_steps(m.changes) s));
    PERFORM _snowflake.shadow_advance(state.key, 'ready', jsonb_build_object('verified', stamp));
    RAISE NOTICE 'verified: % is ready to finish', (state.key).tbl;
END
$$;

-- Verifies, unless the last verification still holds. Returns lines of "object: problem".
CREATE FUNCTION _snowflake.shadow_problems(state _snowflake.shadow_state) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.phase = 'ready' AND state.details->>'verified' = _snowflake.shadow_stamp(state.details) THEN
        RETURN '{}'::text[];
    END IF;
    RETURN ARRAY(SELECT format('%s: %s', p.object, p.problem) FROM _snowflake.shadow_verify(state) p);
END
$$;
-- The part of the swap that puts each shadow column in its original's place, with all that the original had. None of
-- it reads a row.

-- The sequences that belong to changing columns.
CREATE FUNCTION _snowflake.shadow_sequences(family _snowflake.member[])
RETURNS TABLE (seq regclass, member _snowflake.member, is_identity boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT d.objid::regclass, f, d.deptype = 'i'
    FROM unnest(family) f
    JOIN pg_depend d ON (d.classid, d.refclassid, d.refobjid, d.refobjsubid)
                      = ('pg_class'::regclass, 'pg_class'::regclass, f.rel, f.attnum)
    JOIN pg_sequence s ON s.seqrelid = d.objid WHERE f.changes;
END
$$;

-- An identity cannot move between columns, so it is made again. A limit that was only the type's goes.
CREATE FUNCTION _snowflake.shadow_identity_sql(seq regclass, f _snowflake.member) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last_value bigint;
    is_called boolean;
BEGIN
    EXECUTE format('SELECT last_value, is_called FROM %s', seq) INTO last_value, is_called;
    RETURN (
        SELECT ARRAY[format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY '
                            '(SEQUENCE NAME %s START %s INCREMENT %s CACHE %s%s%s%s)', f.rel, f.col,
                            CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                            seq, s.seqstart, s.seqincrement, s.seqcache,
                            CASE WHEN s.seqmin <> -type_max - 1 OR s.seqincrement > 0 THEN ' MINVALUE ' || s.seqmin END,
                            CASE WHEN s.seqmax <> type_max OR s.seqincrement < 0 THEN ' MAXVALUE ' || s.seqmax END,
                            CASE WHEN s.seqcycle THEN ' CYCLE' END),
                     format('SELECT pg_catalog.setval(%L::pg_catalog.regclass, %L::pg_catalog.int8, %s)', seq,
                            last_value, is_called::text)]
               || _snowflake.notes_sql('SEQUENCE ' || seq::text, 'pg_class', seq)
               || CASE WHEN c.relacl IS NOT NULL
                       THEN _snowflake.privileges_sql('SEQUENCE ' || seq::text, c.relacl, c.relowner, 'S') END
        FROM pg_sequence s, pg_class c, pg_attribute a,
             LATERAL (SELECT 2::numeric ^ (8 * t.typlen - 1) - 1
                      FROM pg_type t WHERE t.oid = s.seqtypid) limits(type_max)
        WHERE s.seqrelid = seq AND c.oid = seq AND (a.attrelid, a.attnum) = (f.rel, f.attnum));
END
$$;

-- Whether a member stays as the column of old keys, and has an identity that keeps it NOT NULL.
CREATE FUNCTION _snowflake.shadow_keeps_identity(k _snowflake.key, f _snowflake.member) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN f.remaps AND f.is_key AND EXISTS (
        SELECT FROM pg_attribute a WHERE a.attrelid IN (k.tbl, f.rel) AND a.attname = k.col AND a.attidentity <> '');
END
$$;

-- PostgreSQL 18 keeps NOT NULL as a named, inherited constraint. Children go first, so that one with a constraint of
-- its own keeps it.
CREATE FUNCTION _snowflake.shadow_not_null_sql(k _snowflake.key, f _snowflake.member) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named record;
BEGIN
    SELECT c.oid, c.conname, c.connoinherit, c.conislocal OR NOT EXISTS (
               SELECT FROM pg_inherits i JOIN pg_constraint parent ON parent.conrelid = i.inhparent
               WHERE i.inhrelid = c.conrelid AND parent.conname = c.conname) AS is_own
    INTO named FROM pg_constraint c WHERE c.conrelid = f.rel AND c.contype = 'n' AND c.conkey = ARRAY[f.attnum];
    IF FOUND AND NOT _snowflake.shadow_keeps_identity(k, f) THEN
        RETURN CASE WHEN named.is_own THEN
            format('ALTER TABLE %s ADD CONSTRAINT %I NOT NULL %I%s', f.rel, named.conname, f.col,
                   CASE WHEN named.connoinherit THEN ' NO INHERIT' END)
            || _snowflake.notes_sql(format('CONSTRAINT %I ON %s', named.conname, f.rel), 'pg_constraint',
                                    named.oid) END;
    END IF;
    RETURN CASE WHEN _snowflake.refuses_null(f) THEN ARRAY[format(
        'ALTER TABLE %s%s ALTER COLUMN %I SET NOT NULL',
        CASE WHEN current_setting('server_version_num')::int < 180000 THEN 'ONLY ' END, f.rel, f.col)] END;
END
$$;

-- Takes off what start gave the shadow, since the original's grants and labels may have changed.
CREATE FUNCTION _snowflake.shadow_reset_sql(f _snowflake.member) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := format('COLUMN %s.%I', f.rel, f.col);
BEGIN
    RETURN format('COMMENT ON %s IS NULL', target) || (
        SELECT ARRAY(SELECT DISTINCT format('REVOKE ALL (%I) ON %s FROM %s CASCADE', f.col, f.rel,
                                            _snowflake.role_sql(g.grantee)) FROM aclexplode(a.attacl) g)
            || ARRAY(SELECT format('SECURITY LABEL FOR %I ON %s IS NULL', l.provider, target) FROM pg_seclabel l
                     WHERE (l.classoid, l.objoid, l.objsubid) = ('pg_class'::regclass, f.rel, a.attnum))
        FROM pg_attribute a WHERE a.attrelid = f.rel AND a.attname = _snowflake.shadow_column(f.col));
END
$$;

-- For the column that has just taken the member's name.
CREATE FUNCTION _snowflake.shadow_attributes_sql(k _snowflake.key, f _snowflake.member) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    alter_column text := format('ALTER TABLE ONLY %s ALTER COLUMN %I SET ', f.rel, f.col);
BEGIN
    RETURN _snowflake.shadow_not_null_sql(k, f) || _snowflake.shadow_reset_sql(f) || (
        SELECT ARRAY[CASE WHEN NOT f.remaps AND (a.atthasdef OR a.atttypid <> f.base_type)
                          THEN alter_column || 'DEFAULT ' || _snowflake.column_default(f.rel, f.col) END,
                     CASE WHEN a.attstattarget >= 0 THEN alter_column || 'STATISTICS ' || a.attstattarget::text END,
                     alter_column || '(' || _snowflake.options_sql(a.attoptions) || ')']
               || _snowflake.notes_sql(format('COLUMN %s.%I', f.rel, f.col), 'pg_class', f.rel, f.attnum)
               || CASE WHEN a.attacl IS NOT NULL
                       THEN _snowflake.grants_sql('TABLE ' || f.rel::text, a.attacl, c.relowner, f.col) END
        FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum));
END
$$;

-- A renumbered key stays, under another name. Its NOT NULL is made again, so that the new key can have that
-- constraint's name, and only if a default fills it.
CREATE FUNCTION _snowflake.shadow_retire_sql(k _snowflake.key, f _snowflake.member) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    alter_table text := format('ALTER TABLE %s ', f.rel);
BEGIN
    IF NOT (f.remaps AND f.is_key) THEN
        RETURN ARRAY(SELECT alter_table || format('DROP COLUMN %I', f.col) FROM pg_attribute a
                     WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum) AND a.attislocal);
    END IF;
    RETURN ARRAY[
        CASE WHEN f.is_root THEN alter_table || format('RENAME COLUMN %I TO %I', f.col, k.keep_old_as) END,
        format('COMMENT ON COLUMN %s.%I IS NULL', f.rel, k.keep_old_as),
        format('ALTER TABLE ONLY %1$s ALTER COLUMN %2$I SET STATISTICS -1, '
               'ALTER COLUMN %2$I RESET (n_distinct, n_distinct_inherited)', f.rel, k.keep_old_as),
        CASE WHEN NOT _snowflake.shadow_keeps_identity(k, f)
             THEN alter_table || format('ALTER COLUMN %I DROP NOT NULL', k.keep_old_as) END];
END
$$;

-- The old keys' unique constraint gets the name that PostgreSQL would give it, unless that is taken.
CREATE FUNCTION _snowflake.shadow_old_key_sql(k _snowflake.key, twins _snowflake.shadow_twin[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(ARRAY[
            format('ALTER TABLE %s RENAME COLUMN %I TO %I', _snowflake.shadow_index_name(twin), k.col, k.keep_old_as),
            format('ALTER TABLE %s ADD CONSTRAINT %I UNIQUE USING INDEX %I', twin.rel,
                   CASE WHEN octet_length(usual) < 64
                             AND to_regclass(format('%s.%I', c.relnamespace::regnamespace, usual)) IS NULL
                        THEN usual::name
                        ELSE _snowflake.shadow_suffixed(usual, '_' || _snowflake.shadow_hash(usual)) END,
                   twin.name)])
        FROM unnest(twins) twin JOIN pg_class c ON c.oid = twin.rel,
             format('%s_%s_key', c.relname,
                    array_to_string(k.keep_old_as || _snowflake.partition_columns(k.tbl), '_')) usual
        WHERE twin.purpose = 'old key index')
    || ARRAY(SELECT format('ALTER TABLE %s ADD UNIQUE (%s)', k.tbl, _snowflake.old_key_unique_columns(k))
             FROM pg_class c WHERE c.oid = k.tbl AND c.relkind = 'p')
    || ARRAY(SELECT format('ALTER TABLE %s ALTER COLUMN %I SET NOT NULL', k.tbl, k.keep_old_as)
             WHERE _snowflake.column_default(k.tbl, k.col) IS NOT NULL AND (
                 SELECT bool_and(a.attnotnull) FROM _snowflake.table_tree(k.tbl) rel
                 JOIN pg_attribute a ON a.attrelid = rel AND a.attname = k.col));
END
$$;

-- An identity is made again even if activation then drops it, so that the record has it for undo.
CREATE FUNCTION _snowflake.shadow_column_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
    top_down _snowflake.member[] := ARRAY(
        SELECT f FROM unnest(m.family) f WHERE f.changes ORDER BY _snowflake.tree_size(f.rel) DESC);
BEGIN
    RETURN QUERY
    SELECT s.* FROM _snowflake.shadow_sequences(m.family) q, _snowflake.shadow_member_step(
        'sequence', q.member, 'give its sequence to its shadow',
        ARRAY[format('ALTER SEQUENCE %s OWNED BY %s.%I', q.seq, (q.member).rel,
                     _snowflake.shadow_column((q.member).col))]) s
    WHERE NOT q.is_identity AND NOT (q.member).remaps;
    RETURN QUERY
    SELECT s.* FROM unnest(top_down) f,
         _snowflake.shadow_member_step('shadow_swap', f, 'retire it', _snowflake.shadow_retire_sql(k, f)) s;
    RETURN QUERY
    SELECT s.* FROM unnest(top_down) f, _snowflake.shadow_member_step(
        'shadow_swap', f, 'give its name to its shadow',
        ARRAY[format('ALTER TABLE %s RENAME COLUMN %I TO %I', f.rel, _snowflake.shadow_column(f.col), f.col)]) s
    WHERE f.is_root;
    RETURN QUERY
    SELECT s.* FROM generate_subscripts(top_down, 1, true) place, unnest(top_down[place:place]) f,
         _snowflake.shadow_member_step('shadow_swap', f, 'give it what the original had',
                                       _snowflake.shadow_attributes_sql(k, f)) s;
    RETURN QUERY
    SELECT s.* FROM _snowflake.shadow_sequences(m.family) q, _snowflake.shadow_member_step(
        'sequence', q.member, 'make its identity again', _snowflake.shadow_identity_sql(q.seq, q.member)) s
    WHERE q.is_identity AND NOT (q.member).remaps;
    RETURN QUERY
    SELECT * FROM _snowflake.step_of('sequence', _snowflake.column_name(k.tbl, k.col), 'widen its sequence',
                                     _snowflake.widen_sequence_sql(k.tbl, k.col), _snowflake.owner_of(k.tbl))
    WHERE NOT (m.job).activate;
END
$$;
-- The part of the swap that brings the dependants back. One with a twin has that renamed into place, and the rest are
-- made again as in the one-call method. What would have to read rows is left as a task for after the commit:
-- {"do": refresh | analyze | validate | adopt, "rel": ..., "name": ...}.

CREATE FUNCTION _snowflake.shadow_promote_index_sql(
    family _snowflake.member[], d _snowflake.dependant, twin _snowflake.shadow_twin)
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    original regclass := _snowflake.index_of(d);
    index text := _snowflake.shadow_index_name(twin);
BEGIN
    RETURN ARRAY(SELECT format('ALTER TABLE %s RENAME COLUMN %I TO %I', index, _snowflake.shadow_column(f.col), f.col)
                 FROM unnest(family) f JOIN pg_attribute a ON a.attrelid = original AND a.attname = f.col
                 WHERE f.rel = d.rel AND f.changes)
        || (SELECT format('ALTER INDEX %s RENAME TO %I', index, c.relname) FROM pg_class c WHERE c.oid = original);
END
$$;

-- Renaming a parent's check renames its children's, and is the only way to.
CREATE FUNCTION _snowflake.shadow_promote_check_sql(d _snowflake.dependant, twin _snowflake.shadow_twin) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', d.rel, twin.name, k.conname)
                 FROM pg_constraint k
                 WHERE k.oid = d.objid AND NOT EXISTS (
                     SELECT FROM pg_inherits i JOIN pg_constraint parent ON parent.conrelid = i.inhparent
                     WHERE i.inhrelid = d.rel AND parent.conname = k.conname AND parent.convalidated));
END
$$;

-- A late key is enforced from the swap on, like any NOT VALID one. A partitioned table can adopt its partitions' keys
-- without reading them only once those are valid.
CREATE FUNCTION _snowflake.shadow_promote_foreign_key(
    family _snowflake.member[], d _snowflake.dependant, OUT statements text[], OUT tasks jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    part record;
    alter_table text;
    add text;
    model jsonb;
BEGIN
    tasks := '[]'::jsonb;
    FOR part IN SELECT p.*, k.condeferrable AND NOT k.condeferred AS starts_immediate
                FROM _snowflake.shadow_foreign_key_parts(family, d.objid) WITH ORDINALITY p
                JOIN pg_constraint k ON k.oid = p.id ORDER BY NOT p.has_rows, p.ordinality
    LOOP
        alter_table := format('ALTER TABLE %s ', part.rel);
        add := alter_table || format('ADD CONSTRAINT %I %s', part.name, pg_get_constraintdef(part.id));
        IF part.is_valid AND part.has_rows AND NOT part.is_late THEN
            statements := statements || ARRAY[
                alter_table || format('RENAME CONSTRAINT %I TO %I', _snowflake.shadow_twin_name(part.name), part.name),
                CASE WHEN part.starts_immediate
                     THEN alter_table || format('ALTER CONSTRAINT %I DEFERRABLE INITIALLY IMMEDIATE', part.name) END];
        ELSIF part.is_valid AND part.has_rows THEN
            statements := statements || (add || ' NOT VALID');
            model := jsonb_build_object('rel', part.rel::text, 'name', part.name);
            tasks := tasks || (model || '{"do": "validate"}');
        ELSIF part.is_valid AND model IS NOT NULL THEN
            tasks := tasks || jsonb_build_object('do', 'adopt', 'rel', part.rel::text, 'name', part.name, 'like', model,
                                                 'comment', obj_description(part.id, 'pg_constraint'));
            CONTINUE;
        ELSE
            statements := statements || add;
        END IF;
        statements := statements
            || _snowflake.notes_sql(format('CONSTRAINT %I ON %s', part.name, part.rel), d.classid, part.id);
    END LOOP;
END
$$;

-- The dependant with the statements that the swap runs for it.
CREATE FUNCTION _snowflake.shadow_promote(
    family _snowflake.member[], d _snowflake.dependant, twin _snowflake.shadow_twin,
    OUT promoted _snowflake.dependant, OUT tasks jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
    IF d.kind = 'foreign key' THEN
        SELECT k.statements, k.tasks INTO d.create_sql, tasks FROM _snowflake.shadow_promote_foreign_key(family, d) k;
        d.settings_sql := NULL;
    ELSIF twin.purpose = 'index' THEN
        d.create_sql := _snowflake.shadow_promote_index_sql(family, d, twin);
    ELSIF twin.purpose = 'check' THEN
        d.create_sql := _snowflake.shadow_promote_check_sql(d, twin);
        d.late_sql := d.settings_sql;
        d.settings_sql := NULL;
    ELSIF d.validate_sql IS NOT NULL THEN
        tasks := (SELECT jsonb_agg(jsonb_build_object('do', 'validate', 'rel', d.rel::text, 'name', k.conname))
                  FROM pg_constraint k WHERE k.oid = d.objid);
    ELSIF d.kind = 'statistics' OR d.contents IS NOT NULL THEN
        tasks := jsonb_build_array(jsonb_build_object(
            'do', CASE d.kind WHEN 'statistics' THEN 'analyze' ELSE 'refresh' END, 'rel', d.rel::text));
    END IF;
    promoted := d;
END
$$;

-- Every statement of the swap except those that drop the migration's own objects, and activation.
CREATE FUNCTION _snowflake.shadow_swap_steps(
    m _snowflake.migration, twins _snowflake.shadow_twin[], OUT steps _snowflake.step[], OUT tasks jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
    next record;
    promoted _snowflake.dependant[];
BEGIN
    tasks := '[]'::jsonb;
    FOR next IN
        SELECT p.* FROM unnest(m.dependants) d
        LEFT JOIN unnest(twins) twin ON twin.original = d.objid
             AND (twin.purpose, d.kind) IN (('index', 'index'), ('index', 'key'), ('check', 'check')),
        _snowflake.shadow_promote(m.family, d, twin) p ORDER BY d.position
    LOOP
        promoted := promoted || next.promoted;
        tasks := tasks || coalesce(next.tasks, '[]');
    END LOOP;
    steps := ARRAY(SELECT s FROM _snowflake.drop_steps(m.dependants) s)
          || ARRAY(SELECT s FROM _snowflake.shadow_column_steps(m) s)
          || ARRAY(SELECT s FROM _snowflake.create_steps(promoted) s)
          || ARRAY(SELECT s FROM unnest(promoted) d,
                                 _snowflake.step_of('comment', d.object, 'comment on it', d.late_sql, d.owner) s);
    IF k.change = 'renumber' THEN
        steps := steps || ARRAY(SELECT s FROM _snowflake.step_of(
            'old_keys_unique', _snowflake.column_name(k.tbl, k.keep_old_as), 'keep the old keys unique',
            _snowflake.shadow_old_key_sql(k, twins), _snowflake.owner_of(k.tbl)) s);
    END IF;
END
$$;
-- The tasks that the swap leaves, because they read rows.

-- A materialized view's rows are saved in a temporary table, which no publication sends and no crash leaves behind.
-- If the session is lost with it, the view is refreshed instead.
CREATE FUNCTION _snowflake.shadow_saved_name(view regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT 'pg_temp._snowflake_saved_' || _snowflake.shadow_hash(view::text)
$$;

-- Runs before the swap takes its locks. ANALYZE is there for its own, which keeps a concurrent refresh out until then.
CREATE FUNCTION _snowflake.shadow_save_views(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := m.job;
    d _snowflake.dependant;
    saved text;
BEGIN
    job.lock_timeout := '1min';  -- no reader queues behind these
    FOREACH d IN ARRAY m.dependants LOOP
        CONTINUE WHEN d.contents IS NULL OR NOT has_database_privilege(current_database(), 'TEMPORARY');
        saved := _snowflake.shadow_saved_name(d.rel);
        PERFORM _snowflake.run(job, ARRAY(
            SELECT s FROM _snowflake.step_of('save_contents', d.object, 'hold it still', ARRAY[
                'DROP TABLE IF EXISTS ' || saved,
                CASE d.contents WHEN 'keep' THEN 'ANALYZE ' || d.rel::text END], d.owner) s
            UNION ALL
            SELECT s FROM _snowflake.save_contents_step(d.rel, saved) s WHERE d.contents = 'keep'));
    END LOOP;
END
$$;

-- Gives a partitioned table the foreign key that its partitions have by now.
CREATE FUNCTION _snowflake.shadow_adopt_foreign_key(job _snowflake.job, rel regclass, task jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model record;
BEGIN
    SELECT k.confrelid, pg_get_constraintdef(k.oid) AS definition INTO STRICT model FROM pg_constraint k
    WHERE k.conrelid = (task->'like'->>'rel')::regclass AND k.conname = task->'like'->>'name' AND k.contype = 'f';
    PERFORM _snowflake.lock(
        job, ARRAY(SELECT _snowflake.table_tree(side) FROM unnest(ARRAY[rel::oid, model.confrelid]) side),
        'ACCESS EXCLUSIVE');
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.step_of(
        'create', rel::text, 'add its foreign key', ARRAY[
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, task->>'name', model.definition),
        format('COMMENT ON CONSTRAINT %I ON %s IS %L', task->>'name', rel, task->>'comment')],
        _snowflake.owner_of(rel)) s));
END
$$;

CREATE FUNCTION _snowflake.shadow_do_task(state _snowflake.shadow_state, task jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rel regclass := to_regclass(task->>'rel');
    patient _snowflake.job := state.job;
BEGIN
    IF rel IS NULL THEN  -- it has been dropped since the swap, or its schema has been renamed
        rel := (SELECT c.oid FROM pg_class c JOIN pg_class key ON key.relnamespace = c.relnamespace,
                                  parse_ident(task->>'rel') parts
                WHERE key.oid = (state.key).tbl AND c.relname = parts[2]
                  AND to_regnamespace(quote_ident(parts[1])) IS NULL);
    END IF;
    IF rel IS NULL THEN
        RETURN;
    END IF;
    RAISE NOTICE 'after the swap: % %', task->>'do', concat_ws(' on ', quote_ident(task->>'name'), rel);
    patient.lock_timeout := '0';
    CASE task->>'do'
    WHEN 'refresh' THEN
        PERFORM _snowflake.run(patient, ARRAY(
            SELECT s FROM _snowflake.fill_contents_step(rel, to_regclass(_snowflake.shadow_saved_name(rel))::text) s));
    WHEN 'analyze' THEN
        PERFORM _snowflake.run(patient, ARRAY(SELECT s FROM _snowflake.step_of(
            'analyze', rel::text, 'gather statistics', ARRAY['ANALYZE ' || rel::text], _snowflake.owner_of(rel)) s));
    WHEN 'validate' THEN
        PERFORM _snowflake.shadow_refuse((state.key).tbl, array_remove(
            ARRAY[_snowflake.shadow_validate(state.job, rel, (task->>'name')::name)], NULL));
    ELSE
        PERFORM _snowflake.shadow_adopt_foreign_key(state.job, rel, task);
    END CASE;
END
$$;

-- Does the next task, or all the refreshes, which go first. Returns whether any is left.
CREATE FUNCTION _snowflake.shadow_next_task(state _snowflake.shadow_state, held regclass[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    details jsonb := (_snowflake.shadow_find((state.key).tbl, (state.key).col)).details;
    due jsonb := jsonb_path_query_array(details, '$.tasks[*] ? (@.do == "refresh")');
    remaining jsonb := jsonb_path_query_array(details, '$.tasks[*] ? (@.do != "refresh")');
BEGIN
    IF due = '[]' THEN
        due := jsonb_build_array(remaining->0);
        remaining := remaining - 0;
    END IF;
    PERFORM _snowflake.shadow_do_task(state, task) FROM jsonb_array_elements(due) task;
    PERFORM _snowflake.hold_lock(view, false) FROM unnest(held) view;
    PERFORM _snowflake.shadow_advance(state.key,
                                      CASE WHEN remaining = '[]' THEN details->>'final_phase' ELSE 'swapped' END,
                                      jsonb_build_object('tasks', remaining));
    RETURN remaining <> '[]';
END
$$;
-- The swap.

-- Drops the migration's own indexes and checks of the given purposes.
CREATE FUNCTION _snowflake.shadow_drop_steps(twins _snowflake.shadow_twin[], purposes text[]) RETURNS _snowflake.step[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT s FROM unnest(twins) twin, _snowflake.step_of(
            'drop', twin.rel::text, 'drop its ' || twin.purpose,
            ARRAY[CASE WHEN twin.is_index THEN 'DROP INDEX ' || _snowflake.shadow_index_name(twin)
                       ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', twin.rel, twin.name) END],
            _snowflake.owner_of(twin.rel)) s
        WHERE twin.purpose = ANY (purposes))
$$;

-- Reads the schema as it is now, refuses if the swap would be wrong, and works out its statements. `tidying` comes
-- after activation, which looks for the highest key in the lookup index.
CREATE FUNCTION _snowflake.shadow_prepare_swap(
    state _snowflake.shadow_state, OUT m _snowflake.migration, OUT rels regclass[], OUT steps _snowflake.step[],
    OUT tasks jsonb, OUT tidying _snowflake.step[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := (state.key).tbl;
    twins _snowflake.shadow_twin[];
BEGIN
    m := _snowflake.shadow_discover(state.job, state.details);
    twins := _snowflake.shadow_twins(m);
    PERFORM _snowflake.shadow_refuse(tbl, ARRAY(
        SELECT format('%s: %s', p.object, p.problem) FROM _snowflake.shadow_structure_problems(state, m, twins) p));
    PERFORM _snowflake.shadow_refuse(tbl, ARRAY(
        SELECT format('%s: %s', p.object, p.problem) FROM _snowflake.shadow_orphans(state, m.family) p
        UNION ALL
        SELECT format('%s: it has changed since it was verified; verify again', tbl)
        WHERE state.details->>'verified' IS DISTINCT FROM _snowflake.shadow_stamp(state.details)
           OR EXISTS (SELECT FROM unnest(twins) twin WHERE NOT _snowflake.shadow_is_valid(twin))));

    rels := _snowflake.lock_set(m) || _snowflake.shadow_own_tables(tbl, state.details)
         || ARRAY(SELECT s.seq FROM _snowflake.shadow_sequences(m.family) s);
    SELECT s.steps, s.tasks INTO steps, tasks FROM _snowflake.shadow_swap_steps(m, twins) s;
    steps := ARRAY(SELECT s FROM _snowflake.step_of('drop', tbl::text, 'drop the triggers',
                                                    _snowflake.shadow_drop_own_sql(tbl, state.details),
                                                    _snowflake.owner_of(tbl)) s)
          || _snowflake.shadow_drop_steps(twins, '{sync check}') || steps;
    tidying := _snowflake.shadow_drop_steps(twins, '{not-null check,lookup index}');
END
$$;

-- Records the migration as every method does, and then that tasks are left, if any are.
CREATE FUNCTION _snowflake.shadow_conclude(m _snowflake.migration, tidying _snowflake.step[], tasks jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    PERFORM _snowflake.conclude(m);
    PERFORM _snowflake.run(m.job, tidying);
    IF tasks <> '[]' THEN
        PERFORM _snowflake.shadow_advance(k, 'swapped', jsonb_build_object(
            'tasks', tasks, 'final_phase', _snowflake.record_of(k.tbl, k.col)->'phase'));
    END IF;
END
$$;

-- The preparation runs twice: first to find the locks and any refusal without troubling anyone, then under the locks,
-- where its answer is final and its queries are planned already. Returns the materialized views that are now empty;
-- they stay locked past the commit, so that readers wait for their rows instead of failing.
CREATE FUNCTION _snowflake.shadow_swap(state _snowflake.shadow_state) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min'
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    swap record;
    locked_at timestamptz;
    emptied regclass[];
BEGIN
    SELECT * INTO swap FROM _snowflake.shadow_prepare_swap(state);
    PERFORM _snowflake.shadow_save_views(swap.m);
    PERFORM _snowflake.lock(state.job, swap.rels, 'ACCESS EXCLUSIVE');
    locked_at := clock_timestamp();
    PERFORM set_config('lock_timeout', (state.job).lock_timeout, true);
    SELECT * INTO swap FROM _snowflake.shadow_prepare_swap(state);
    PERFORM _snowflake.run(state.job, swap.steps);
    PERFORM _snowflake.shadow_conclude(swap.m, swap.tidying, swap.tasks);

    emptied := ARRAY(SELECT (task->>'rel')::regclass FROM jsonb_array_elements(swap.tasks) task
                     WHERE task->>'do' = 'refresh');
    PERFORM _snowflake.hold_lock(view, true) FROM unnest(emptied) view;
    RAISE NOTICE 'swapped in % ms', round(1000 * extract(epoch FROM clock_timestamp() - locked_at));
    RETURN emptied;
END
$$;

-- Does what finish can do in one transaction. Returns NULL if that is all, and otherwise the relations that it keeps
-- locked.
CREATE FUNCTION _snowflake.shadow_finish(state _snowflake.shadow_state, activate boolean) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job := state.job;
    k _snowflake.key := state.key;
    held regclass[] := '{}'::regclass[];
BEGIN
    job.activate := coalesce(activate, job.activate);
    state.job := job;
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        PERFORM _snowflake.check_activation(job);
        PERFORM _snowflake.shadow_lock_to_read(job);
        PERFORM _snowflake.shadow_refuse(k.tbl, _snowflake.shadow_problems(state));
        state.details := (_snowflake.shadow_find(k.tbl, k.col)).details;
        held := _snowflake.shadow_swap(state);
    ELSIF state.phase = 'widened' AND activate THEN
        PERFORM _snowflake.activate_widened(_snowflake.request_of(
            'shadow', ARRAY[k.tbl], key => k.col, lock_timeout => job.lock_timeout, retries => job.retries,
            accept => job.accept, search_path => job.search_path));
    ELSIF state.phase <> 'swapped' THEN
        RAISE NOTICE 'the migration of % is already finished; nothing to do', k.tbl;
    END IF;
    RETURN CASE WHEN (_snowflake.shadow_find(k.tbl, k.col)).phase = 'swapped' THEN held END;
END
$$;
-- Undoes a migration before its swap. It must work whatever has happened to the schema, so it goes by the migration's
-- triggers as well as by the names in the record.

-- A trigger's condition names its table's shadows, which finds those of a renamed table.
CREATE FUNCTION _snowflake.shadow_added_columns(tbl regclass, details jsonb)
RETURNS TABLE (rel regclass, attnum smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH named AS (
        SELECT t.key, _snowflake.shadow_column(col::name) AS shadow
        FROM jsonb_each(details->'columns') t, jsonb_array_elements_text(t.value) col
    )
    SELECT a.attrelid::regclass, a.attnum
    FROM named JOIN pg_attribute a ON (a.attrelid, a.attname) = (to_regclass(named.key), named.shadow)
    JOIN pg_class c ON c.oid = a.attrelid WHERE _snowflake.owner_has_rights_of(tbl, c.relowner)
    UNION
    SELECT a.attrelid::regclass, a.attnum
    FROM _snowflake.shadow_triggers(details) sync
    JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (sync.rel, sync.name)
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_trigger'::regclass, t.oid, 'pg_class'::regclass)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE a.attname IN (SELECT shadow FROM named)
$$;

-- Dropping a shadow column takes the indexes and checks on it along.
CREATE FUNCTION _snowflake.shadow_abort_sql(tbl regclass, details jsonb, OUT rels regclass[], OUT statements text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shadowed oid[] := ARRAY(SELECT DISTINCT c.rel FROM _snowflake.shadow_added_columns(tbl, details) c);
    foreign_keys oid[] := ARRAY(
        SELECT k.oid FROM pg_constraint k
        WHERE k.contype = 'f' AND (k.conrelid = ANY (shadowed) OR k.confrelid = ANY (shadowed))
          AND _snowflake.shadow_is_own_name(k.conname));
BEGIN
    rels := ARRAY(SELECT unnest(shadowed)
                  UNION SELECT unnest(ARRAY[k.conrelid, k.confrelid]) FROM pg_constraint k
                  WHERE k.oid = ANY (foreign_keys))::regclass[]
         || _snowflake.shadow_own_tables(tbl, details);
    statements := _snowflake.shadow_drop_own_sql(tbl, details)
        || ARRAY(SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', k.conrelid::regclass, k.conname)
                 FROM pg_constraint k WHERE k.oid = ANY (foreign_keys))
        || ARRAY(SELECT 'DROP INDEX ' || c.oid::regclass::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                 WHERE i.indrelid = ANY (shadowed) AND _snowflake.shadow_is_own_name(c.relname))
        || ARRAY(SELECT format('ALTER TABLE %s DROP COLUMN %I', c.rel, a.attname)
                 FROM _snowflake.shadow_added_columns(tbl, details) c
                 JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
                 WHERE a.attislocal ORDER BY _snowflake.tree_size(c.rel) DESC);
END
$$;

CREATE FUNCTION _snowflake.shadow_abort(tbl regclass, key name, lock_timeout text, retries int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    state _snowflake.shadow_state;
    undo record;
BEGIN
    PERFORM _snowflake.claim(ARRAY[tbl], false);
    IF (_snowflake.shadow_find(tbl, key)).phase IS NULL THEN
        RAISE NOTICE 'no online migration of % has been started; nothing to abort', tbl;
        RETURN;
    END IF;
    state := _snowflake.shadow_open(tbl, key, lock_timeout, retries);
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s is past its swap, and cannot be aborted', tbl),
            DETAIL = format('It is in phase %s.', state.phase),
            HINT = 'Once it has finished, snowflake_migrate_undo() goes back.';
    END IF;
    PERFORM _snowflake.check_table(rel, NULL)  -- or only the caller's part would be undone
    FROM jsonb_object_keys(state.details->'columns') name, to_regclass(name) rel WHERE rel IS NOT NULL;
    SELECT * INTO undo FROM _snowflake.shadow_abort_sql(tbl, state.details);
    PERFORM _snowflake.lock(state.job, undo.rels, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.run(state.job, ARRAY(SELECT s FROM _snowflake.step_of(
        'drop', 'an object on a shadow column', 'drop the shadows', undo.statements, _snowflake.owner_of(tbl)) s));
    PERFORM _snowflake.forget(state.job);
    RAISE NOTICE 'aborted the online migration of %', tbl;
END
$$;
-- This method's findings and steps, for the plan and for start.

-- The phase of the key's migration, if this method has one under way.
CREATE FUNCTION _snowflake.shadow_phase_under_way(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.phase FROM _snowflake.state s
    WHERE s.tbl = k.tbl AND s.key = k.col AND s.method = 'online' AND s.phase NOT IN ('widened', 'done')
$$;

-- The migration as start would find it. Only these two kinds of key differ from the common model.
CREATE FUNCTION _snowflake.shadow_migration(m _snowflake.migration) RETURNS _snowflake.migration
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN k.kind = 'text' OR k.was_renumbered
                THEN _snowflake.shadow_discover(_snowflake.shadow_job(m.job), NULL)
                ELSE m END
    FROM _snowflake.shadow_key(m) k
$$;

CREATE FUNCTION _snowflake.shadow_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    IF cardinality((m.job).keys) > 1 THEN
        RETURN QUERY SELECT 'blocker', 'shadow_several_keys', _snowflake.job_name(m.job),
                            'the shadow method migrates one key at a time; name one table, or use the copy method, '
                            'snowflake_migrate_online()', NULL, NULL::int[];
        RETURN;
    ELSIF k.kind IS NULL OR _snowflake.shadow_phase_under_way(k) IS NOT NULL
          OR EXISTS (SELECT FROM _snowflake.conflict_blockers(m.job, m.family)) THEN
        RETURN;  -- the common findings say all that there is to say
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.shadow_other_migrations(m.family);
    IF FOUND THEN
        RETURN;
    END IF;
    m := _snowflake.shadow_migration(m);
    RETURN QUERY SELECT * FROM _snowflake.shadow_blockers(m);
    IF cardinality(m.changes) > 0 THEN
        RETURN QUERY SELECT * FROM _snowflake.shadow_position_findings(m);
        RETURN QUERY SELECT 'warning', c.code, c.object, c.detail, NULL, ARRAY[k.number]
                     FROM _snowflake.shadow_cautions(m) c;
    END IF;
END
$$;

-- Steps as the plan shows them: each says its phase, and holds an exclusive lock only briefly.
CREATE FUNCTION _snowflake.shadow_in_phase(phase text, steps _snowflake.step[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.code, s.object, phase || ': ' || s.action,
           CASE s.lock WHEN 'ACCESS EXCLUSIVE' THEN s.lock || ', briefly' ELSE s.lock END,
           CASE WHEN s.lock <> 'ACCESS EXCLUSIVE' THEN s.bytes END, s.statements, s.owner, s.as_owner
    FROM unnest(steps) s
$$;

CREATE FUNCTION _snowflake.shadow_backfill_steps(m _snowflake.migration, details jsonb) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM unnest((m.job).keys) k, _snowflake.step_of(
        'map', k.tbl::text, 'give each row its new ID', ARRAY[_snowflake.shadow_command(k.tbl, 'backfill')], NULL,
        _snowflake.tree_bytes(k.tbl), 'ACCESS SHARE') s
    WHERE k.change = 'renumber'
    UNION ALL
    SELECT s.*
    FROM _snowflake.shadow_tables(m.family) t, _snowflake.shadow_begin_pass(m, details, t.rel, NULL) pass,
         _snowflake.step_of(
             'shadow_backfill', t.rel::text,
             'fill its shadows in batches. No trigger or rule fires and no row is hidden, which takes no privilege '
             'but ownership (not session_replication_role)',
             ARRAY[format('UPDATE ONLY %s t SET %s WHERE t.ctid >= $1 AND t.ctid < $2', t.rel, pass.assignments)],
             t.owner, pg_table_size(t.rel), 'ROW EXCLUSIVE') s
    WHERE t.kind = 'r'
$$;

CREATE FUNCTION _snowflake.shadow_phase_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
    details jsonb := _snowflake.shadow_new_details(m);
    twins _snowflake.shadow_twin[] := _snowflake.shadow_twins(m);
    swap record;
BEGIN
    SELECT * INTO swap FROM _snowflake.shadow_swap_steps(m, twins);
    RETURN QUERY
    SELECT s.* FROM (VALUES
        ('start', ARRAY(SELECT s FROM _snowflake.shadow_start_steps(m, details) s)),
        ('backfill', ARRAY(SELECT s FROM _snowflake.shadow_backfill_steps(m, details) s)),
        ('indexes', ARRAY(SELECT _snowflake.shadow_twin_step(twin) FROM unnest(twins) twin)),
        ('verify', ARRAY(SELECT s FROM _snowflake.step_of(
            'validate', k.tbl::text, 'validate those constraints, compare every row and analyze',
            ARRAY[_snowflake.shadow_command(k.tbl, 'verify')], NULL, lock => 'SHARE UPDATE EXCLUSIVE') s
            WHERE cardinality(twins) > 0)),
        ('finish', swap.steps),
        ('activate', ARRAY(SELECT s FROM _snowflake.activation_steps(k) s WHERE (m.job).activate AND NOT k.generates))
    ) phase(name, steps), _snowflake.shadow_in_phase(phase.name, phase.steps) s;
    RETURN QUERY
    SELECT 'shadow_task', task->>'rel',
           concat_ws(' ', 'after the swap commits:', task->>'do', quote_ident(task->>'name')),
           NULL, NULL::bigint, NULL::text[], NULL::oid, false
    FROM jsonb_array_elements(swap.tasks) task;
END
$$;

-- None for a job that this method cannot describe; its findings say why.
CREATE FUNCTION _snowflake.shadow_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
    phase text := _snowflake.shadow_phase_under_way(k);
BEGIN
    IF cardinality((m.job).keys) > 1 THEN
        RETURN;
    ELSIF phase IS NOT NULL THEN
        RETURN QUERY SELECT * FROM _snowflake.step_of(
            'resume', k.tbl::text, format('resume its migration, which is in phase %s', phase),
            ARRAY[_snowflake.shadow_command(k.tbl, phase)], NULL, lock => NULL);
        RETURN;
    END IF;
    m := _snowflake.shadow_migration(m);
    IF NOT EXISTS (SELECT FROM unnest(m.changes) c WHERE NOT _snowflake.owns(c.rel))
       AND NOT EXISTS (SELECT FROM _snowflake.shadow_model_faults(m))
    THEN
        RETURN QUERY SELECT * FROM _snowflake.shadow_phase_steps(m);
    END IF;
END
$$;
-- The phases. None pins search_path: start reads "also" by the caller's, and a procedure with a SET
-- clause cannot commit. So they use only qualified names and no operator. NULL stands for a default.

CREATE PROCEDURE @extschema@.snowflake_migrate_start(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT NULL, keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT _snowflake.shadow_start(_snowflake.request_of(
        'shadow', ARRAY[tbl], NULL, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, false, accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_start IS
    'Starts an online migration: adds shadow columns, and triggers that keep them in step';

CREATE PROCEDURE @extschema@.snowflake_migrate_backfill(
    tbl regclass, key name DEFAULT NULL, batch_size int DEFAULT NULL, pause interval DEFAULT NULL,
    max_lag interval DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    pace _snowflake.pace := _snowflake.pace_of('backfill', batch_size, pause, max_lag);
    state _snowflake.shadow_state := _snowflake.shadow_resume(tbl, key, lock_timeout, retries);
    m _snowflake.migration;
    awaited pg_catalog.text[];
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE NOTICE 'the migration of % is past its swap; nothing to backfill', tbl;
        RETURN;
    END IF;
    PERFORM _snowflake.claim(ARRAY[tbl], true);
    m.job := state.job;
    m.family := _snowflake.shadow_family(state.job, state.details);
    PERFORM _snowflake.shadow_lock_to_read(state.job);
    COMMIT;  -- inside a transaction block, fails before any work is done
    PERFORM _snowflake.shadow_fill_map(state);
    COMMIT;
    awaited := _snowflake.shadow_older_transactions(state, m.family);
    WHILE awaited IS NOT NULL LOOP
        awaited := _snowflake.await_transactions(awaited);
        COMMIT;
    END LOOP;
    CALL _snowflake.shadow_fill_tables(state, m, pace);
    PERFORM _snowflake.release_claim(tbl);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_backfill IS
    'Fills the shadow columns of an online migration in batches, committing each; resumes where it stopped';

CREATE FUNCTION @extschema@.snowflake_migrate_indexes(tbl regclass, key name DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
RETURNS SETOF text LANGUAGE sql AS $$
    SELECT _snowflake.shadow_index_statements(_snowflake.shadow_resume(tbl, key, lock_timeout, retries))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_indexes IS
    'The statements that are still needed to index the shadow columns; run them in order, outside a transaction';

CREATE FUNCTION @extschema@.snowflake_migrate_verify(tbl regclass, key name DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
RETURNS TABLE (object text, problem text) LANGUAGE sql AS $$
    SELECT * FROM _snowflake.shadow_verify(_snowflake.shadow_resume(tbl, key, lock_timeout, retries))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_verify IS
    'Checks every row of an online migration; returns what stops it from finishing, so no rows is good';

CREATE PROCEDURE @extschema@.snowflake_migrate_finish(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    activate boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    state _snowflake.shadow_state := _snowflake.shadow_resume(tbl, key, lock_timeout, retries);
    held pg_catalog.regclass[] := _snowflake.shadow_finish(state, activate);
BEGIN
    IF held IS NULL THEN
        RETURN;
    END IF;
    PERFORM _snowflake.claim(ARRAY[tbl], true);
    LOOP
        COMMIT;
        EXIT WHEN NOT _snowflake.shadow_next_task(state, held);
        held := NULL;
    END LOOP;
    PERFORM _snowflake.release_claim(tbl);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_finish IS
    'Swaps the shadow columns of an online migration in, under a short lock, and turns the generator on';

CREATE FUNCTION @extschema@.snowflake_migrate_claim(tbl regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT _snowflake.claim(ARRAY[tbl], true)
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_claim IS
    'Keeps other sessions from running a table''s migration, until this one ends or has an error';
-- The plan: every blocker, then every warning, then the steps of the chosen method.

-- A rewritten table takes its present size again, and four bytes more a row for each widened column.
-- All of that goes through the WAL too, with about a sixth on top, unless the table is unlogged or
-- wal_level is minimal. The shadow method writes every row twice.
CREATE FUNCTION _snowflake.totals(m _snowflake.migration) RETURNS _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'totals', 'total',
           format('%s %s; disk: about %s more until the end; WAL: about %s', count(*),
                  CASE count(*) WHEN 1 THEN 'table' ELSE 'tables' END, pg_size_pretty(coalesce(sum(bytes), 0)),
                  pg_size_pretty(round(coalesce(sum(bytes) FILTER (WHERE is_logged), 0)
                                       * CASE (m.job).method WHEN 'shadow' THEN 3.7 ELSE 1.17 END))),
           NULL, NULL::bigint, NULL::text[], NULL::oid, false
    FROM (SELECT pg_total_relation_size(c.oid) + greatest(c.reltuples, 0)::bigint * x.added_bytes AS bytes,
                 c.relpersistence = 'p' AND (current_setting('wal_level') <> 'minimal' OR (m.job).method <> 'one-call')
                     AS is_logged
          FROM (SELECT rel, sum(CASE WHEN keep_old_as IS NULL THEN 4 ELSE 60 END) AS added_bytes
                FROM unnest(m.changes) GROUP BY rel) x
          JOIN pg_class c ON c.oid = x.rel AND c.relkind = 'r') tables
$$;

CREATE FUNCTION _snowflake.method_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE (m.job).method
    WHEN 'copy' THEN RETURN QUERY SELECT * FROM _snowflake.copy_steps(m);
    WHEN 'shadow' THEN RETURN QUERY SELECT * FROM _snowflake.shadow_steps(m);
    ELSE RETURN QUERY SELECT * FROM _snowflake.one_call_steps(m);
    END CASE;
END
$$;

CREATE FUNCTION _snowflake.method_findings(job _snowflake.job) RETURNS _snowflake.finding[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF job.method = 'copy' THEN
        RETURN ARRAY(SELECT f FROM _snowflake.copy_findings(_snowflake.discover(job)) f);
    ELSIF job.method = 'shadow' THEN
        RETURN ARRAY(SELECT f FROM _snowflake.shadow_findings(_snowflake.discover(job)) f);
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION _snowflake.plan(request _snowflake.request)
RETURNS TABLE (step int, severity text, code text, object text, detail text, sql text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    job _snowflake.job := _snowflake.job_of(request);
    assessed record;
    steps _snowflake.step[];
BEGIN
    PERFORM set_config('lock_timeout', coalesce(request.lock_timeout, '2s'), true);
    job.lock_timeout := CASE job.method WHEN 'one-call' THEN job.lock_timeout ELSE current_setting('lock_timeout') END;
    SELECT * INTO assessed FROM _snowflake.assess(job, _snowflake.method_findings(job));
    IF NOT EXISTS (SELECT FROM unnest(((assessed.m).job).keys) k WHERE k.kind IS NULL)
       AND cardinality(((assessed.m).job).keys) > 0
    THEN
        steps := ARRAY(SELECT s FROM _snowflake.method_steps(assessed.m) s);
    END IF;
    RETURN QUERY
    SELECT row_number() OVER (ORDER BY line.part, line.place)::int, line.severity, line.code, line.object,
           line.detail, line.sql
    FROM (SELECT array_position('{blocker,warning}', f.severity), f.ordinality, f.severity, f.code, f.object, f.detail,
                 f.sql
          FROM unnest(assessed.findings) WITH ORDINALITY f
          UNION ALL
          SELECT 3, row_number() OVER (), 'step', s.code, s.object, _snowflake.step_detail(s),
                 array_to_string(s.statements, E';\n')
          FROM unnest(steps || _snowflake.totals(assessed.m)) s) line(part, place, severity, code, object, detail, sql)
    ORDER BY 1;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;

-- The survey: every key that the caller could migrate or has migrated. It reads the catalog, the ends
-- of each integer key's index and a few rows of each text key, so it is quick on any database.

-- Primary keys, other columns that a sequence or the generator feeds, and keys that have a record.
CREATE FUNCTION _snowflake.surveyed_columns(schemas name[]) RETURNS _snowflake.table_column[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(
        SELECT ROW(c.rel, c.col)::_snowflake.table_column FROM _snowflake.candidate_columns(schemas) c
        WHERE CASE WHEN c.is_primary OR (c.rel, c.col) IN (SELECT s.tbl, s.key FROM _snowflake.state s) THEN true
                   WHEN c.has_source AND _snowflake.type_class(_snowflake.base_type(c.rel, c.col)) = 'integer'
                   THEN EXISTS (SELECT FROM _snowflake.key_sequences(c.rel, c.col))
                       OR _snowflake.layout_of(c.rel, c.col) IS NOT NULL END
        ORDER BY c.rel::text COLLATE "C", c.attnum)
$$;

CREATE FUNCTION _snowflake.key_source(k _snowflake.key) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN k.generates THEN 'snowflake' END,
        (SELECT min(CASE WHEN s.is_identity THEN 'identity' ELSE 'sequence' END)
         FROM _snowflake.key_sequences(k.tbl, k.col) s),
        CASE WHEN k.kind = 'uuid' THEN 'uuid'
            WHEN _snowflake.type_class(_snowflake.base_type(k.tbl, k.col)) = 'text' THEN 'text' END,
        'none');
END
$$;

-- The share of its range that an integer key has taken. `room` is the highest value that all of its
-- family can hold. Rows count as well as the sequence, which an import can leave behind.
CREATE FUNCTION _snowflake.share_used(k _snowflake.key, room numeric) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
    lowest numeric;
    highest numeric;
BEGIN
    IF _snowflake.type_class(_snowflake.base_type(k.tbl, k.col)) <> 'integer' OR k.generates AND room > 2147483647 THEN
        RETURN NULL;
    ELSIF k.generates THEN
        RETURN 1;  -- no new ID fits the narrow member
    END IF;
    SELECT q.*, CASE
        WHEN has_sequence_privilege(q.seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(q.seqrelid) END
               AS reached
    INTO s FROM _snowflake.key_sequences(k.tbl, k.col) fed JOIN pg_sequence q ON q.seqrelid = fed.seq LIMIT 1;
    IF _snowflake.is_readable(k.tbl) AND EXISTS (
        SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indpred IS NULL)
    THEN
        SELECT r.low, r.high INTO lowest, highest FROM _snowflake.run_on_all_rows(
            format('SELECT min(%1$I)::bigint, max(%1$I)::bigint FROM %2$s', k.col, k.tbl)) r(low bigint, high bigint);
    END IF;
    IF s.seqincrement < 0 THEN  -- the same, mirrored
        RETURN _snowflake.share_between(-least(s.reached, lowest), greatest(-s.seqmax::numeric - 1, -room - 1),
                                least(-s.seqmin::numeric, room + 1));
    END IF;
    RETURN _snowflake.share_between(greatest(s.reached, highest),
                                    greatest(coalesce(s.seqmin, 1)::numeric - 1, -room - 1), least(s.seqmax, room));
END
$$;

CREATE FUNCTION _snowflake.share_between(reached numeric, origin numeric, last numeric) RETURNS float8
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN last <= origin THEN 1
                ELSE least(greatest((coalesce(reached, origin) - origin)::float8 / (last - origin)::float8, 0), 1) END
$$;

-- A blocker that is not a key's, such as a missing worker number, is left to the plan.
CREATE FUNCTION _snowflake.survey(request _snowflake.request)
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    PERFORM _snowflake.check_request(request);
    m := _snowflake.discover(
        _snowflake.job_for(request, _snowflake.surveyed_columns(request.schemas), row_limit => 100));
    RETURN QUERY
    WITH family AS (
        SELECT t.key_number, count(*) FILTER (WHERE NOT c.relispartition)::int AS tables,
               sum(pg_total_relation_size(t.rel))::bigint AS bytes, min(t.room) AS room
        FROM (SELECT f.key_number, f.rel, min(_snowflake.highest_value(f.base_type)) AS room FROM unnest(m.family) f
              GROUP BY f.key_number, f.rel) t
        JOIN pg_class c ON c.oid = t.rel GROUP BY t.key_number
    ), blocked AS (
        SELECT blocked_key, count(*)::int AS total, array_agg(DISTINCT f.code) AS codes
        FROM _snowflake.catalog_findings(m) f, LATERAL (SELECT DISTINCT unnest(f.key_numbers)) keys(blocked_key)
        WHERE f.severity = 'blocker' GROUP BY blocked_key
    )
    SELECT k.tbl, k.col, format_type(a.atttypid, a.atttypmod), _snowflake.key_source(k),
           _snowflake.share_used(k, family.room),
           family.tables, family.bytes, coalesce(blocked.total, 0), coalesce(blocked.codes, '{}')
    FROM unnest((m.job).keys) k
    JOIN pg_attribute a ON a.attrelid = k.tbl AND a.attname = k.col
    JOIN family ON family.key_number = k.number
    LEFT JOIN blocked ON blocked.blocked_key = k.number
    ORDER BY 5 DESC NULLS LAST, k.number;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;

-- The public routines. They do not pin search_path, because "also" is read by the caller's; so they
-- use only qualified names and no operator. NULL stands for an option's default.

CREATE FUNCTION @extschema@.snowflake_migration_plan(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT 'error', keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, online boolean DEFAULT false,
    accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL)
RETURNS TABLE (step int, severity text, object text, detail text, sql text)
LANGUAGE sql AS $$
    SELECT p.step, p.severity, p.object, p.detail, p.sql
    FROM _snowflake.plan(_snowflake.request_of(
        CASE WHEN online THEN 'shadow' ELSE 'one-call' END, ARRAY[tbl], NULL, key, also, time_from, time_zone,
        bad_time, keep_old_as, layout, worker, lock_timeout, retries, activate, renumber, false, accept)) p
    WHERE pg_catalog.textne(p.code, 'totals')
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_plan IS
    'The blockers, warnings and steps of migrating a key to snowflake IDs; changes nothing';

CREATE FUNCTION @extschema@.snowflake_migration_plan_all(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    method text DEFAULT 'one-call')
RETURNS TABLE (step int, severity text, code text, object text, detail text, sql text)
LANGUAGE sql AS $$
    SELECT * FROM _snowflake.plan(_snowflake.request_of(
        coalesce(method, 'one-call'), tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout,
        worker, lock_timeout, retries, activate, renumber, skip_blocked, accept))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_plan_all IS
    'The blockers, warnings, steps and totals of migrating many keys at once; changes nothing';

CREATE PROCEDURE @extschema@.snowflake_migrate(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT 'error', keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT _snowflake.migrate(_snowflake.request_of(
        'one-call', ARRAY[tbl], NULL, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, false, accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate IS
    'Migrates a key, and all that refers to it, to snowflake IDs in one transaction';

CREATE PROCEDURE @extschema@.snowflake_migrate_all(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT _snowflake.migrate(_snowflake.request_of(
        'one-call', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, skip_blocked, accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_all IS
    'Migrates many keys to snowflake IDs in one transaction, rewriting each table once';

CREATE PROCEDURE @extschema@.snowflake_migrate_activate(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, accept text[] DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT _snowflake.activate_widened(_snowflake.request_of(
        'one-call', ARRAY[tbl], key => coalesce(key, _snowflake.widened_key(tbl)), layout => layout,
        lock_timeout => lock_timeout, retries => retries, accept => accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_activate IS
    'Makes the generator the default of a key that has been widened';

CREATE PROCEDURE @extschema@.snowflake_migrate_undo(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT _snowflake.undo(_snowflake.request_of(
        'one-call', ARRAY[tbl], key => key, lock_timeout => lock_timeout, retries => retries))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_undo IS
    'Goes back after a migration: to the old default, and to the old keys if they were renumbered';

CREATE FUNCTION @extschema@.snowflake_survey(schemas name[] DEFAULT NULL)
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE sql AS $$
    SELECT * FROM _snowflake.survey(_snowflake.request_of('one-call', NULL, schemas))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_survey IS
    'Each key that you could migrate or have migrated, the closest to overflow first; changes nothing';


CREATE PROCEDURE @extschema@.snowflake_migrate_abort(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT CASE WHEN _snowflake.copy_abort(tbl, key, lock_timeout, retries) THEN NULL
                WHEN tbl IS NOT NULL THEN _snowflake.shadow_abort(tbl, key, lock_timeout, retries) END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_abort IS 'Undoes an online migration that has not been finished';
-- Describes a schema, so that a script can tell whether it runs on the one that it was made for. The script carries
-- copies of the functions named describe_*, so they must use nothing else of ours.
--
-- A schema-only copy must be described alike, though a restore parses each printed definition anew. That moves
-- casts to text and drops parentheses, so definitions are printed in the "pretty" form and without those casts.

-- A restore can also name a view's unnamed columns, so its query is parsed once more here. But not if it may have a
-- literal of a user's array, row or range type, whose reading can run a domain's check with the caller's rights.
CREATE FUNCTION _snowflake.describe_view(view oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := pg_get_viewdef(view, true);
BEGIN
    IF NOT EXISTS (
        WITH RECURSIVE used(type) AS (
            SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
            WHERE r.ev_class = view AND (d.classid, d.refclassid) = ('pg_rewrite'::regclass, 'pg_type'::regclass)
            UNION
            SELECT t.typbasetype FROM used JOIN pg_type t ON t.oid = used.type)
        SELECT FROM used JOIN pg_type t ON t.oid = used.type LEFT JOIN pg_type element ON element.oid = t.typelem
        WHERE t.oid >= 16384 AND (t.typtype IN ('c', 'r', 'm') OR element.typtype IN ('c', 'r', 'm', 'd')))
    THEN
        EXECUTE format('CREATE TEMPORARY VIEW snowflake_reparsed AS SELECT FROM (%s) q',
                       rtrim(pg_get_viewdef(view), ';'));
        query := pg_get_viewdef(to_regclass('pg_temp.snowflake_reparsed'), true);
        DROP VIEW pg_temp.snowflake_reparsed;
    END IF;
    RETURN (SELECT ROW(query, c.relowner::regrole, ARRAY(
                SELECT unnest(coalesce(c.relacl, acldefault('r', c.relowner)))::text COLLATE "C"
                UNION SELECT a.attname || unnest(a.attacl)::text FROM pg_attribute a WHERE a.attrelid = view
                ORDER BY 1))::text
            FROM pg_class c WHERE c.oid = view);
END
$$;

-- Some servers give each column an option of their own, pg_attver, which differs from database to database.
CREATE FUNCTION _snowflake.describe_relation(rel oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT ROW(
            c.relpersistence, c.reloptions, c.relreplident, c.relforcerowsecurity, pg_get_expr(c.relpartbound, rel),
            pg_get_indexdef(rel, 0, true), i.indisclustered, i.indisreplident, s.seqtypid::regtype,
            (SELECT t.spcname FROM pg_tablespace t WHERE t.oid = c.reltablespace),
            ARRAY(SELECT ROW(CASE WHEN i.indrelid IS NULL THEN a.attname END, format_type(a.atttypid, a.atttypmod),
                             a.attcollation::regcollation, a.attnotnull, a.attidentity, a.attgenerated, a.attstattarget,
                             ARRAY(SELECT o FROM unnest(a.attoptions) o WHERE NOT starts_with(o, 'pg_attver=')))
                  FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
                  ORDER BY CASE WHEN c.relkind IN ('r', 'p') THEN a.attname END, a.attnum),
            CASE WHEN rel IN (SELECT prrelid FROM pg_publication_rel) THEN ARRAY(
                SELECT to_jsonb(p) FROM pg_publication_tables p
                WHERE format('%I.%I', p.schemaname, p.tablename) = rel::regclass::text ORDER BY p.pubname) END,
            CASE WHEN c.relkind IN ('v', 'm') THEN _snowflake.describe_view(rel) END)::text
        FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = rel LEFT JOIN pg_sequence s ON s.seqrelid = rel
        WHERE c.oid = rel);
END
$$;

-- NULL for what the server made by itself, and may have named otherwise in the copy.
CREATE FUNCTION _snowflake.describe_object(class regclass, id oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE class::text
        WHEN 'pg_class' THEN _snowflake.describe_relation(id)
        WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid, true) FROM pg_attrdef WHERE oid = id)
        WHEN 'pg_constraint' THEN (
            SELECT pg_get_constraintdef(id, true) FROM pg_constraint
            WHERE oid = id AND conparentid = 0 AND conislocal AND contype <> 'n')
        WHEN 'pg_rewrite' THEN (
            SELECT ROW(ev_enabled, pg_get_ruledef(id, true))::text FROM pg_rewrite
            WHERE oid = id AND rulename <> '_RETURN')
        WHEN 'pg_trigger' THEN (
            SELECT ROW(tgenabled, pg_get_triggerdef(id, true))::text FROM pg_trigger
            WHERE oid = id AND (NOT tgisinternal OR tgconstraint = 0))
        WHEN 'pg_policy' THEN (
            SELECT ROW(polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, polrelid, true),
                       pg_get_expr(polwithcheck, polrelid, true))::text FROM pg_policy WHERE oid = id)
        WHEN 'pg_proc' THEN (
            SELECT ROW(CASE WHEN prokind <> 'a' THEN pg_get_functiondef(id) END, proowner::regrole, ARRAY(
                SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text COLLATE "C" ORDER BY 1))::text
            FROM pg_proc WHERE oid = id)
        WHEN 'pg_statistic_ext' THEN (
            SELECT ROW(pg_get_statisticsobjdef(id), stxowner::regrole, stxstattarget)::text
            FROM pg_statistic_ext WHERE oid = id)
        WHEN 'pg_type' THEN NULL
        ELSE '' END;
END
$$;

-- {object: hash of its definition} for some relations and all that depends on them. Views and functions that are
-- made again start with the default privileges, so those count too.
CREATE FUNCTION _snowflake.describe_schema(relations text[]) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off SET DateStyle = ISO SET IntervalStyle = postgres
SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex SET standard_conforming_strings = on
SET quote_all_identifiers = off AS $$
    WITH RECURSIVE object (class, id) AS (
        SELECT 'pg_class'::regclass::oid, to_regclass(r)::oid FROM unnest(relations) r
        UNION
        SELECT next.* FROM object, LATERAL (
            SELECT d.classid, d.objid FROM pg_depend d WHERE (d.refclassid, d.refobjid) = (class, id)
            UNION ALL
            SELECT 'pg_class'::regclass, r.ev_class FROM pg_rewrite r
            WHERE (class, id) = ('pg_rewrite'::regclass, r.oid) AND r.rulename = '_RETURN') next)
    SELECT coalesce(jsonb_object_agg(i.type || ' ' || i.identity, left(encode(sha256(convert_to(concat(
            replace(replace(definition, '::text[]', ''), '::text', ''),
            ARRAY(SELECT description FROM pg_description WHERE (classoid, objoid) = (class, id) ORDER BY 1),
            ARRAY(SELECT label FROM pg_seclabel WHERE (classoid, objoid) = (class, id) ORDER BY 1)
        ), 'UTF8')), 'hex'), 16)), '{}')
        || jsonb_build_object('the default privileges of the role that runs this', ARRAY(
            SELECT DISTINCT a.grantee::regrole::text COLLATE "C" FROM pg_default_acl d, aclexplode(d.defaclacl) a
            WHERE pg_get_userbyid(d.defaclrole) = current_user AND d.defaclobjtype IN ('r', 'f') ORDER BY 1))
    FROM object, pg_identify_object(class, id, 0) i, _snowflake.describe_object(class, id) definition
    WHERE i.schema IS DISTINCT FROM 'pg_toast' AND definition IS NOT NULL
$$;
-- The one-call method's steps as a script, for a database that has the portable edition. It is made on a
-- schema-only copy, so whatever depends on rows is left for the script to find out.

-- Quotes text with dollars, and a tag that does not occur in it.
CREATE FUNCTION _snowflake.dollar_quoted(body text, tag text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $function$
BEGIN
    WHILE strpos(body, '$' || tag) > 0 LOOP
        tag := tag || '_';
    END LOOP;
    RETURN format('$%1$s$%2$s$%1$s$', tag, body);
END
$function$;

CREATE FUNCTION _snowflake.script_lines(steps _snowflake.step[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(E'\n    -- %s\n%s', translate(s.object || ': ' || s.action, E'\r\n', '  '), (
            SELECT string_agg(format(E'    EXECUTE %s;\n', _snowflake.dollar_quoted(statement, 'sql')), '')
            FROM unnest(s.statements) statement)), '' ORDER BY s.ordinality)
    FROM unnest(steps) WITH ORDINALITY s
$$;

-- Defines pg_temp.snowflake_check_schema(), which fails unless the schema is the one that the script was made for.
CREATE FUNCTION _snowflake.schema_check_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relations text[] := ARRAY(SELECT unnest(_snowflake.lock_set(m))::text
                              UNION SELECT f.rel::text FROM unnest(m.family) f);
    body text := format($body$
DECLARE
    differences text;
BEGIN
    SELECT string_agg(key || CASE WHEN here.value IS NULL THEN ' is missing here'
                                  WHEN copy.value IS NULL THEN ' was not in the copy' ELSE ' differs' END,
                      E'\n' ORDER BY key)
    INTO differences
    FROM jsonb_each(pg_temp.snowflake_describe_schema(%L)) here FULL JOIN jsonb_each(%L) copy USING (key)
    WHERE here.value IS DISTINCT FROM copy.value;
    IF differences IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'this database''s schema does not match the one that the script was made for',
            DETAIL = differences,
            HINT = 'Make the script again, on a new copy with the same owners, grants and PostgreSQL version.';
    END IF;
END$body$, relations, jsonb_pretty(_snowflake.describe_schema(relations)));
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of('check', 'schema', 'check that it matches the copy''s', ARRAY(
        SELECT replace(pg_get_functiondef(('_snowflake.describe_' || part)::regproc),
                       '_snowflake.describe_', 'pg_temp.snowflake_describe_')
        FROM unnest('{view,relation,object,schema}'::text[]) part) || ARRAY[
        'CREATE FUNCTION pg_temp.snowflake_check_schema() RETURNS void LANGUAGE plpgsql AS '
            || _snowflake.dollar_quoted(body, 'check'),
        'SELECT pg_temp.snowflake_check_schema()'], NULL);
END
$$;

-- Takes an ID, which proves that the generator works, and makes sure that the key's values are below it.
CREATE FUNCTION _snowflake.first_id_lines(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($lines$
    first_id := %s(%L);
    EXECUTE %L INTO highest;
    IF highest >= first_id THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%%s holds %%s, which is not below the next ID, %%s', %4$L, highest, first_id),
            HINT = 'Name the layout that made it, or wait for the clock to pass it.';
    END IF;
    RAISE NOTICE '%% will generate IDs, from %%', %4$L, first_id USING DETAIL = %5$L;
$lines$, _snowflake.public_name('snowflake_nextval'), k.layout, format('SELECT max(%I) FROM %s', k.col, k.tbl),
        _snowflake.column_name(k.tbl, k.col), _snowflake.epoch_caution(k.col, 'that ID'))
$$;

-- Forced row-level security is lifted while the keys are read.
CREATE FUNCTION _snowflake.key_check_lines(m _snowflake.migration) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat(_snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, false) s)),
                  string_agg(_snowflake.first_id_lines(k), '' ORDER BY k.number),
                  _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, true) s)))
    FROM unnest((m.job).keys) k WHERE (m.job).activate AND NOT k.generates HAVING count(*) > 0
$$;

CREATE FUNCTION _snowflake.script_body(m _snowflake.migration) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    steps _snowflake.step[] := ARRAY(SELECT s FROM _snowflake.one_call_steps(m) s);
BEGIN
    RETURN format($body$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    populated text[];
    view text;
    routine pg_catalog.pg_proc;
    first_id bigint;
    highest bigint;
BEGIN
    SET LOCAL search_path = pg_catalog;
    PERFORM set_config('search_path', concat_ws(', ', 'pg_catalog', nullif(caller_path, '')), true),
        set_config('lock_timeout', %L, true), set_config('default_tablespace', '', true),
        set_config('check_function_bodies', 'off', true), set_config('standard_conforming_strings', 'on', true),
        set_config('array_nulls', 'on', true), set_config('transform_null_equals', 'off', true),
        set_config('xmloption', 'content', true), set_config('row_security', 'on', true);
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this script needs a READ COMMITTED transaction';
    END IF;
%s%s
    -- It may have changed while we waited.
    PERFORM pg_temp.snowflake_check_schema();
    DROP FUNCTION pg_temp.snowflake_check_schema, pg_temp.snowflake_describe_schema, pg_temp.snowflake_describe_object,
        pg_temp.snowflake_describe_relation, pg_temp.snowflake_describe_view;
    populated := ARRAY(SELECT name FROM unnest(%L::text[]) name
                       WHERE (SELECT c.relispopulated FROM pg_class c WHERE c.oid = name::regclass));
%s%s
    FOREACH view IN ARRAY populated LOOP
        EXECUTE format('REFRESH MATERIALIZED VIEW %%1$s; ANALYZE %%1$s', view);
    END LOOP;
    -- An open connection keeps the old types in a compiled routine until that is altered.
    FOR routine IN SELECT p.* FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                   WHERE l.lanname = 'plpgsql' AND pg_has_role(p.proowner, 'USAGE')
                       AND NOT pg_is_other_temp_schema(p.pronamespace)
    LOOP
        EXECUTE format('ALTER ROUTINE %%s SECURITY %%s', routine.oid::regprocedure,
                       CASE WHEN routine.prosecdef THEN 'DEFINER' ELSE 'INVOKER' END);
    END LOOP;
    PERFORM set_config('search_path', caller_path, true);
END
$body$,
        (m.job).lock_timeout,
        _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.schema_check_steps(m) s)),
        _snowflake.script_lines(ARRAY(SELECT s FROM unnest(steps) s WHERE s.code = 'lock')),
        ARRAY(SELECT d.rel::text FROM unnest(m.dependants) d WHERE d.kind = 'materialized view' ORDER BY d.position),
        _snowflake.key_check_lines(m),
        _snowflake.script_lines(ARRAY(SELECT s FROM unnest(steps) s
                                      WHERE s.code NOT IN ('lock', 'save_contents', 'fill_contents', 'refresh'))));
END
$$;

CREATE FUNCTION _snowflake.script(request _snowflake.request) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET DateStyle = ISO SET IntervalStyle = postgres
SET extra_float_digits = 3 SET standard_conforming_strings = on AS $$
DECLARE
    job _snowflake.job := _snowflake.job_of(request);
    assessed record;
BEGIN
    SELECT * INTO assessed FROM _snowflake.assess(job, ARRAY(
        SELECT ROW('blocker', 'not_a_widening', _snowflake.column_name(k.tbl, k.col),
                   'a script can only widen an integer key; converting or renumbering one needs the extension',
                   NULL, ARRAY[k.number])::_snowflake.finding
        FROM unnest(job.keys) k WHERE k.kind <> 'integer' OR k.change <> 'widen'));
    job := (assessed.m).job;
    -- The copy need not be able to generate IDs.
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM unnest(assessed.findings) f WHERE f.code <> 'generator'));
    PERFORM _snowflake.print_warnings(assessed.findings);
    IF cardinality(job.keys) = 0 THEN
        RETURN '-- There is no key to migrate.';
    END IF;
    RETURN format(E'-- Migrates %s to snowflake IDs. Run it as the tables'' owner.\n'
                  '-- It is one statement, so it succeeds or fails whole.\nDO %s;',
                  translate(_snowflake.job_name(job), E'\r\n', '  '),
                  _snowflake.dollar_quoted(_snowflake.script_body(assessed.m), 'migration'));
END
$$;

CREATE FUNCTION @extschema@.snowflake_migration_script(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL)
RETURNS text
LANGUAGE sql AS $$
    SELECT _snowflake.script(_snowflake.request_of(
        'one-call', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, skip_blocked, accept))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_script IS
    'A script that widens integer keys in a database with this schema and the portable edition; changes nothing';
-- Reads the records of migrations that release 0.1.0 stored and dumped: rows as text, with their
-- fields in a fixed order.

CREATE TYPE _snowflake.job_0_1_0 AS (
    tbl text, key name, also text[], time_from name, time_zone text, bad_time text, keep_old_as name, layout text,
    worker int, lock_timeout text, retries int, activate boolean, renumber boolean, search_path name[]);

CREATE TYPE _snowflake.record_0_1_0 AS (
    tbl text, key name, job _snowflake.job_0_1_0, method text, phase text, rows_done bigint, rows_total bigint,
    first_id bigint, next_command text, details jsonb, started_at timestamptz, updated_at timestamptz);

-- `old_keys` is the column that has the values from before the migration.
CREATE FUNCTION _snowflake.options_0_1_0(job jsonb, tbl regclass, old_keys name) RETURNS jsonb
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT job - '{tbl,key,also,renumber}'::text[] || jsonb_build_object(
        'change', CASE WHEN (job->'renumber')::boolean THEN 'renumber' ELSE 'widen' END,
        'kind', CASE WHEN _snowflake.type_class(_snowflake.base_type(tbl, old_keys)) IN ('uuid', 'text') THEN 'uuid'
        ELSE 'integer' END,
        'generates', false, 'was_renumbered', false, 'accept', '[]'::jsonb)
$$;

CREATE FUNCTION _snowflake.columns_0_1_0(job jsonb, tbl regclass, is_finished boolean) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object('role', role, 'table', rel, 'column', col)), '[]')
    FROM (SELECT CASE WHEN is_finished THEN 'also' ELSE 'pending' END, format('%I.%I', parts[1], parts[2]), parts[3]
          FROM jsonb_array_elements_text(nullif(job->'also', 'null')) entry, parse_ident(entry) parts
          UNION ALL
          SELECT 'old keys', tbl::text, job->>'keep_old_as' WHERE is_finished AND (job->'renumber')::boolean
         ) entries(role, rel, col)
$$;

-- 0.1.0 did not follow a key that was renamed. It is the table's one column that generates IDs.
CREATE FUNCTION _snowflake.key_0_1_0(tbl regclass, key name) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.base_type(tbl, key) IS NULL AND count(*) = 1 THEN min(a.attname::text)::name
        ELSE key END
    FROM pg_attribute a
    WHERE a.attrelid = tbl AND a.atthasdef AND _snowflake.base_type(tbl, key) IS NULL
      AND _snowflake.layout_of(tbl, a.attname) IS NOT NULL
$$;

-- Takes a row as a dump of 0.1.0 has it. The caller must own the table.
CREATE FUNCTION _snowflake.import_0_1_0_record(table_name text, state text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    tbl regclass := to_regclass(table_name);
    old _snowflake.record_0_1_0 := state::_snowflake.record_0_1_0;
    job jsonb := to_jsonb(old.job);
    earlier jsonb := nullif(old.details->'earlier', 'null');
    record jsonb := to_jsonb(old) - '{tbl,job}'::text[] || jsonb_build_object('version', 1, 'table', table_name);
BEGIN
    IF tbl IS NULL THEN
        RETURN;  -- the dump left that table out
    ELSIF old.phase IN ('swapped', 'widened', 'done') THEN
        record := record || jsonb_build_object(
            'key', _snowflake.key_0_1_0(tbl, old.key), 'columns', _snowflake.columns_0_1_0(job, tbl, true),
            'options', _snowflake.options_0_1_0(job, tbl, CASE WHEN (old.job).renumber THEN (old.job).keep_old_as
                                                ELSE '' END));
    ELSE
        record := record || jsonb_strip_nulls(jsonb_build_object(
            'pending', _snowflake.options_0_1_0(job, tbl, old.key)
                || jsonb_build_object('generates', _snowflake.base_type(tbl, old.key) = 'int8'::regtype
                                                   AND _snowflake.layout_of(tbl, old.key) IS NOT NULL),
            'columns', _snowflake.columns_0_1_0(job, tbl, false) || _snowflake.columns_0_1_0(earlier->'job', tbl, true),
            'options', _snowflake.options_0_1_0(earlier->'job', tbl, earlier->'job'->>'keep_old_as'),
            'earlier', earlier - 'job'));
    END IF;
    INSERT INTO _snowflake.incoming_records VALUES (record || _snowflake.shadow_fields_0_1_0(old.phase, old.details));
END
$$;

-- Carries on with a shadow migration that release 0.1.0 started.

-- 0.1.0's hashes of a schema, in details.schema. They leave out casts, parentheses and spaces.
CREATE FUNCTION _snowflake.schema_items_0_1_0(m _snowflake.migration, details jsonb) RETURNS _snowflake.schema_item[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    qualifier text := _snowflake.extension_schema()::text || '.';
    old_qualifier text := coalesce((details->>'extension_schema') || '.', qualifier);
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE WHEN item.name IS NULL THEN (_snowflake.shadow_key(m)).tbl::text ELSE item.rel END,
                   item.object, item.kind, item.name,
                   _snowflake.shadow_hash(concat(
                       replace(item.object, qualifier, old_qualifier),
                       regexp_replace(replace(definition, qualifier, old_qualifier) COLLATE "C",
                                      '::[a-z ]+([[][]])?|[()[:space:]]', '', 'g'))))::_snowflake.schema_item
        FROM unnest(_snowflake.shadow_schema_items(m, details)) item,
        LATERAL (SELECT CASE WHEN item.name IS NOT NULL THEN item.rel::regclass END) owning(rel),
        LATERAL (SELECT CASE item.kind
            WHEN 'column' THEN (
                SELECT concat_ws(',', format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attidentity,
                                 pg_get_expr(d.adbin, d.adrelid))
                FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
                WHERE (a.attrelid, a.attname) = (owning.rel, item.name))
            WHEN 'index' THEN (SELECT pg_get_indexdef(c.oid) FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                               WHERE (i.indrelid, c.relname) = (owning.rel, item.name))
            WHEN 'constraint' THEN (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
                                    WHERE (k.conrelid, k.conname) = (owning.rel, item.name)) END) printed(definition));
END
$$;

-- Those hashes can miss a change to an expression. But whatever was replaced is newer than its twin, which is then
-- best made again.
CREATE FUNCTION _snowflake.schema_changes_0_1_0(m _snowflake.migration, details jsonb)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.schema_changes(_snowflake.schema_items_0_1_0(m, details), details->'schema');
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT d.object, format('it may have been replaced since its twin was made; run %s, then the indexes phase',
                            ((_snowflake.shadow_drop_steps(ARRAY[twin], ARRAY[twin.purpose]))[1]).statements[1])
    FROM unnest(_snowflake.shadow_twins(m)) twin JOIN unnest(m.dependants) d ON d.objid = twin.original
    WHERE CASE twin.purpose
        WHEN 'check' THEN d.objid > (SELECT k.oid FROM pg_constraint k
                                          WHERE (k.conrelid, k.conname) = (twin.rel, twin.name))
        WHEN 'index' THEN d.objid > to_regclass(_snowflake.shadow_index_name(twin))::oid AND EXISTS (
            SELECT FROM pg_index i
            WHERE i.indexrelid = d.objid AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)) END;
END
$$;

-- Gives the migration today's functions and, if its schema is as 0.1.0 recorded it, today's fingerprint.
CREATE FUNCTION _snowflake.adopt_0_1_0_migration(state _snowflake.shadow_state) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    PERFORM _snowflake.shadow_lock_to_read(state.job);
    PERFORM _snowflake.shadow_rewrite_functions(state);
    m := _snowflake.shadow_discover(state.job, state.details);
    IF NOT EXISTS (SELECT FROM _snowflake.schema_changes_0_1_0(m, state.details)) THEN
        state.details := state.details || jsonb_build_object(
            'fingerprint', _snowflake.schema_fingerprint(_snowflake.shadow_schema_items(m, state.details)));
        PERFORM _snowflake.shadow_advance(state.key, state.phase, state.details);
    END IF;
    RETURN state;
END
$$;

-- What a record of 0.1.0 gains when it is read, so that the extension's schema can be renamed afterwards.
CREATE FUNCTION _snowflake.shadow_fields_0_1_0(phase text, details jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT jsonb_build_object(
        'next_command', _snowflake.shadow_stored_command(phase),
        'details', details || jsonb_build_object('extension_schema', _snowflake.extension_schema()::text))
$$;

-- The function that gives IDs named that schema too, and writers call it, so the update replaces it at once. It does
-- no more, because generators wait for it. A broken migration must not stop the update; its next phase tries again.
CREATE FUNCTION _snowflake.replace_id_function_0_1_0(tbl regclass, key name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state;
BEGIN
    state := _snowflake.shadow_find(tbl, key);
    IF EXISTS (SELECT FROM pg_proc p WHERE p.oid = to_regproc(_snowflake.shadow_object(state.details, 'id'))
                                       AND p.proowner = _snowflake.owner_of(tbl))
    THEN
        EXECUTE _snowflake.shadow_id_function_sql(state.key, state.details);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'could not bring the migration of % up to date: %', tbl, SQLERRM
        USING HINT = 'Its next phase will. Do not rename the extension''s schema until then.';
END
$$;
-- The six internal routines that the snowflake-migrate of release 0.1.0 calls, in the extension's schema.

CREATE FUNCTION @extschema@._snowflake_online_pace(batch_size int, pause interval, max_lag interval) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.pace_of('backfill', batch_size, pause, max_lag)::text
$$;

CREATE FUNCTION @extschema@._snowflake_online_claim(tbl regclass, past_commit boolean) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.claim(ARRAY[tbl], past_commit)
$$;

CREATE FUNCTION @extschema@._snowflake_online_phase(tbl regclass, key name) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((_snowflake.shadow_find(tbl, key)).phase, 'none')
$$;

CREATE FUNCTION @extschema@._snowflake_online_is_preparing(phase text) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_is_preparing(phase)
$$;

CREATE FUNCTION @extschema@._snowflake_online_problems(tbl regclass, key name) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_problems(_snowflake.shadow_resume(tbl, key, NULL, NULL))
$$;

CREATE FUNCTION @extschema@._snowflake_online_refuse(tbl regclass, problems text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_refuse(tbl, problems)
$$;
-- 0.1.0 had tables in the extension's schema, and its dumps, its servers and its manual name them.
-- Each name is now a foreign table, which schema tools pass over and which, unlike a view, takes
-- TRUNCATE and needs no trigger. Such a table holds no rows. One that is inserted goes to the
-- function _snowflake.receive that takes its row type; the privilege to insert is all that it needs.
--
-- Each gives PUBLIC some privilege. GRANT ... ON ALL TABLES IN SCHEMA only warns about a table on
-- which the grantor has any, but fails on the others.

CREATE FUNCTION _snowflake.table_name_handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'snowflake_table_name_handler' LANGUAGE c STRICT;
CREATE FOREIGN DATA WRAPPER _snowflake HANDLER _snowflake.table_name_handler;
CREATE SERVER _snowflake FOREIGN DATA WRAPPER _snowflake;

CREATE FOREIGN TABLE _snowflake_restored_marks (mark_ms bigint) SERVER _snowflake;
COMMENT ON FOREIGN TABLE _snowflake_restored_marks IS 'Takes the durable mark from a dump of snowflake 0.1.0';
GRANT SELECT ON _snowflake_restored_marks TO PUBLIC;
GRANT INSERT ON _snowflake_restored_marks TO pg_database_owner;

CREATE FUNCTION _snowflake.receive(dumped _snowflake_restored_marks) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.restored_marks (mark_ms) VALUES (dumped.mark_ms)
$$;

CREATE FOREIGN TABLE _snowflake_state_door (table_name text, state text, handle text) SERVER _snowflake;
COMMENT ON FOREIGN TABLE _snowflake_state_door IS 'Takes the record of migrations from a dump of snowflake 0.1.0';
GRANT INSERT ON _snowflake_state_door TO PUBLIC;

CREATE FUNCTION _snowflake.receive(dumped _snowflake_state_door) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.import_0_1_0_record(dumped.table_name, dumped.state)
$$;
CREATE FUNCTION snowflake_leases(
    OUT worker_id int, OUT node_name text, OUT expires_at timestamptz, OUT state text
) RETURNS SETOF record
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_leases IS 'Each number in the lease store, with its holder and expiry';
-- Each call connects to the store with the server's credentials.
REVOKE ALL ON FUNCTION snowflake_leases FROM PUBLIC;
GRANT EXECUTE ON FUNCTION snowflake_leases TO pg_monitor;
-- The PostgreSQL store. Neither table is dumped: a restored lease would be a stale one.
--
-- Users and servers reach each table through its parent in the extension's schema (see
-- compat/table_names.sql). A statement on a parent covers its child, with the parent's privileges.

CREATE FOREIGN TABLE snowflake_lease_registry (
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL
) SERVER _snowflake;
COMMENT ON FOREIGN TABLE snowflake_lease_registry
    IS 'Leases of the servers whose snowflake.lease_url names this database';

CREATE TABLE _snowflake.lease_registry (PRIMARY KEY (namespace, key))
    INHERITS (snowflake_lease_registry) WITH (fillfactor = 50);

CREATE FOREIGN TABLE snowflake_lease_incarnation (
    only_row boolean NOT NULL DEFAULT true,
    id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid()
) SERVER _snowflake;
COMMENT ON FOREIGN TABLE snowflake_lease_incarnation
    IS 'Changes when snowflake_lease_registry may have lost writes';

-- Unlogged on purpose. PostgreSQL empties it after a crash, in a base backup and on a standby,
-- which are the ways in which the registry can come to lack a committed write.
CREATE UNLOGGED TABLE _snowflake.lease_incarnation (PRIMARY KEY (only_row), CHECK (only_row))
    INHERITS (snowflake_lease_incarnation);

-- It allows nothing, since no foreign key can refer to a foreign table.
GRANT REFERENCES ON snowflake_lease_registry, snowflake_lease_incarnation TO PUBLIC;

CREATE FUNCTION _snowflake.receive(lease snowflake_lease_registry) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.lease_registry VALUES (lease.namespace, lease.key, lease.value)
$$;
CREATE FUNCTION _snowflake.receive(incarnation snowflake_lease_incarnation) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.lease_incarnation VALUES (incarnation.only_row, incarnation.id)
$$;
REVOKE ALL ON FUNCTION _snowflake.receive(snowflake_lease_registry), _snowflake.receive(snowflake_lease_incarnation)
    FROM PUBLIC;

-- Ends this backend if the transaction's commit takes longer than any leasing server waits.
CREATE FUNCTION _snowflake.limit_commit_wait() RETURNS void
    AS 'MODULE_PATHNAME', 'snowflake_limit_commit_wait' LANGUAGE c VOLATILE;

-- Without a key, reads the namespace. With one, stores `desired` if the key holds `expected`
-- ('' for absent), then reads the key and the guard. The row with no key is the incarnation.
-- Servers of every version call it by this name, in the extension's schema.
CREATE FUNCTION _snowflake_lease_exchange(space text, swap_key text, expected text, desired text)
    RETURNS TABLE (key text, value text)
    LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp
    SET lock_timeout = '2s'  -- a caller that has given up leaves no backend waiting
AS $$
DECLARE
    registry text := _snowflake.public_name('snowflake_lease_registry');
    incarnation text := _snowflake.public_name('snowflake_lease_incarnation');
    has_incarnation boolean;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('synchronous_standby_names') <> '' THEN
        PERFORM _snowflake.limit_commit_wait();
    END IF;
    EXECUTE format('SELECT EXISTS (SELECT FROM %s)', incarnation) INTO has_incarnation;
    IF NOT has_incarnation THEN
        BEGIN
            EXECUTE format('INSERT INTO %s DEFAULT VALUES', incarnation);
        EXCEPTION WHEN unique_violation THEN  -- another server was first
        END;
    END IF;

    IF swap_key IS NOT NULL AND expected = '' THEN
        BEGIN
            EXECUTE format('INSERT INTO %s VALUES ($1, $2, $3)', registry) USING space, swap_key, desired;
        EXCEPTION WHEN unique_violation THEN  -- the reply shows who has the key
        END;
    ELSIF swap_key IS NOT NULL THEN
        EXECUTE format('UPDATE %s SET value = $4 WHERE namespace = $1 AND key = $2 AND value = $3', registry)
        USING space, swap_key, expected, desired;
    END IF;

    RETURN QUERY EXECUTE format(
        'SELECT NULL::text, id::text FROM %s UNION ALL '
        'SELECT key, value FROM %s WHERE namespace = $1 AND ($2 IS NULL OR key IN ($2, ''guard''))',
        incarnation, registry)
    USING space, swap_key;
END
$$;
CREATE FUNCTION snowflake_encode(id bigint, format text) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_encode(bigint, text) IS
    'An ID as decimal, base62, base62_sortable, base64url, base58, base36, base32, zbase32 or hex';

CREATE FUNCTION snowflake_decode(text text, format text) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_decode(text, text) IS
    'The ID that a text in one of the formats of snowflake_encode stands for';
CREATE FUNCTION snowflake_json(id bigint) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT _snowflake.decoder_support;
CREATE FUNCTION snowflake_json(id bigint, layout snowflake_layout) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_json(bigint) IS 'An ID as a JSON string, with its fields';
COMMENT ON FUNCTION snowflake_json(bigint, snowflake_layout)
    IS 'An ID as a JSON string, with its fields';
CREATE FUNCTION snowflake_seal(id bigint, key bytea) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_seal(bigint, bytea) IS
    'An ID as an opaque token of 22 characters, under an AES key of 16, 24 or 32 bytes';

CREATE FUNCTION snowflake_unseal(token text, key bytea) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_unseal(text, bytea) IS
    'The ID in a token of snowflake_seal, or NULL if this key did not make the token';
CREATE FUNCTION snowflake_uuidv7() RETURNS uuid
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_uuidv7() IS
    'A version 7 UUID, above every one that this server has made since it started';

CREATE FUNCTION snowflake_uuid_timestamp(uuid uuid) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_uuid_timestamp(uuid) IS
    'The millisecond in a version 7 UUID, or NULL for any other UUID';
CREATE FUNCTION snowflake_ulid() RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_ulid() IS
    'A ULID, above every one that this server has made since it started';

CREATE FUNCTION snowflake_ulid_timestamp(ulid text) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_ulid_timestamp(text) IS 'The millisecond in a ULID';

CREATE FUNCTION snowflake_ulid_to_uuid(ulid text) RETURNS uuid
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_ulid_to_uuid(text) IS 'The 128 bits of a ULID as a uuid';

CREATE FUNCTION snowflake_uuid_to_ulid(uuid uuid) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_uuid_to_ulid(uuid) IS 'The 128 bits of a uuid as a ULID';
CREATE FUNCTION snowflake_ksuid() RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_ksuid() IS
    'A KSUID: the current second and 128 random bits';

CREATE FUNCTION snowflake_ksuid_timestamp(ksuid text) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_ksuid_timestamp(text) IS 'The second in a KSUID';
-- The last part. The installing role's default privileges are meant for an application's objects:
-- they must neither open our internals to a role, nor close routines that the public ones call
-- or that the planner puts into a query.
DO $$
DECLARE
    statement pg_catalog.text;
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR statement IN
        -- pg_init_privs lists the routines whose privileges this script has set.
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', p.oid::regprocedure) FROM pg_proc p
        WHERE p.pronamespace = '_snowflake'::regnamespace AND NOT has_function_privilege('public', p.oid, 'EXECUTE')
          AND NOT EXISTS (SELECT FROM pg_init_privs i WHERE (i.classoid, i.objoid) = (p.tableoid, p.oid))
        UNION
        -- Our own grants are all to PUBLIC and built-in roles.
        SELECT format('REVOKE ALL ON %s FROM %s', o.target, a.grantee::regrole)
        FROM (SELECT 'SCHEMA _snowflake', n.nspacl, n.nspowner FROM pg_namespace n WHERE n.nspname = '_snowflake'
              UNION ALL
              SELECT c.oid::regclass::text, c.relacl, c.relowner FROM pg_class c
              WHERE c.relnamespace = '_snowflake'::regnamespace
              UNION ALL
              SELECT 'ROUTINE ' || p.oid::regprocedure::text, p.proacl, p.proowner FROM pg_proc p
              WHERE p.pronamespace = '_snowflake'::regnamespace) o(target, acl, owner),
             aclexplode(o.acl) a
        WHERE a.grantee >= 16384 AND a.grantee <> o.owner
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM set_config('search_path', caller_path, true);
END
$$;
