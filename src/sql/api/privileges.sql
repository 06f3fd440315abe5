-- The last part, and the one that settles who may use the extension's objects.
--
-- Default privileges are meant for an application's objects, and must neither open nor close ours. So each object
-- first goes back to what it would have without them: all may use a routine or a type, and only its owner the rest.
-- The exceptions follow. pg_dump takes the result for the extension's own, and dumps what users change afterwards.
DO $$
DECLARE
    object record;
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR object IN
        SELECT o.kind || ' ' || i.identity AS target, o.owner::regrole, o.kind IN ('ROUTINE', 'TYPE') AS is_open,
               ARRAY(SELECT a.grantee::regrole::text FROM aclexplode(nullif(o.acl, '{}')) a WHERE a.grantee <> 0
                     UNION SELECT 'PUBLIC') AS holders
        FROM (SELECT n.tableoid, n.oid, 'SCHEMA', n.oid, n.nspowner, n.nspacl FROM pg_namespace n
              UNION ALL
              SELECT p.tableoid, p.oid, 'ROUTINE', p.pronamespace, p.proowner, p.proacl FROM pg_proc p
              UNION ALL
              SELECT t.tableoid, t.oid, 'TYPE', t.typnamespace, t.typowner, t.typacl FROM pg_type t
              UNION ALL
              SELECT c.tableoid, c.oid, 'TABLE', c.relnamespace, c.relowner, c.relacl FROM pg_class c
              WHERE c.relkind <> 'm'  -- a migration's work table, which is a user's
             ) o(classid, objid, kind, schema, owner, acl)
        JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = (o.classid, o.objid, 'e')
        JOIN pg_extension e ON (e.tableoid, e.oid) = (d.refclassid, d.refobjid),
             pg_identify_object(o.classid, o.objid, 0) i
        WHERE e.extname = 'snowflake' AND o.schema IN (e.extnamespace, '_snowflake'::regnamespace) AND o.acl IS NOT NULL
    LOOP
        EXECUTE format('REVOKE ALL ON %1$s FROM %2$s; GRANT ALL ON %1$s TO %3$s%4$s', object.target,
                       array_to_string(object.holders, ', '), object.owner,
                       CASE WHEN object.is_open THEN ', PUBLIC' END);
    END LOOP;
    PERFORM set_config('search_path', caller_path, true);
END
$$;

GRANT USAGE ON SCHEMA _snowflake TO PUBLIC;
GRANT SELECT ON snowflake_status, snowflake_backends, snowflake_migrations TO PUBLIC;

-- pg_dump and lastval() read these, so any role's script over all sequences finds them. No ID depends on their values.
GRANT SELECT, UPDATE ON SEQUENCE _snowflake.mark, _snowflake.last_id TO PUBLIC;

-- These can make IDs repeat.
REVOKE ALL ON FUNCTION snowflake_nextval(snowflake_layout, int), snowflake_reset_clock FROM PUBLIC;

-- Each call connects to the store with the server's credentials.
REVOKE ALL ON FUNCTION snowflake_leases FROM PUBLIC;
GRANT EXECUTE ON FUNCTION snowflake_leases TO pg_monitor;

-- Only the extension calls these.
REVOKE ALL ON FUNCTION _snowflake.check_definitions, _snowflake.keep_incoming_record, _snowflake.keep_spare_mark,
    _snowflake.receive(snowflake_lease_registry), _snowflake.receive(snowflake_lease_incarnation) FROM PUBLIC;

-- Only the extension calls these, on this node or another, and as Citus's owner.
REVOKE ALL ON FUNCTION _snowflake.yield_number, _snowflake.contest_number, _snowflake.ids_in_own_shards FROM PUBLIC;
REVOKE ALL ON FUNCTION _snowflake.pass_records_on, _snowflake.load_at_login, _snowflake.admit_connections FROM PUBLIC;

-- Anyone may dump the generator's state, and the database's owner may restore it.
GRANT SELECT ON _snowflake.restored_marks, _snowflake.dumped_marks, _snowflake.restored_ids,
    _snowflake.restored_reservations, _snowflake_restored_marks TO PUBLIC;
GRANT INSERT ON _snowflake.restored_marks, _snowflake.dumped_marks, _snowflake.restored_ids,
    _snowflake.restored_reservations, _snowflake_restored_marks TO pg_database_owner;
REVOKE ALL ON FUNCTION _snowflake.merge_mark, _snowflake.merge_ids, _snowflake.merge_reservation FROM PUBLIC;
GRANT EXECUTE ON FUNCTION _snowflake.merge_mark, _snowflake.merge_ids, _snowflake.merge_reservation
    TO pg_database_owner;

-- The records of migrations. These show and take only those of the caller's own tables.
GRANT SELECT, DELETE, UPDATE (phase, rows_done, rows_total, first_id, details, updated_at)
    ON _snowflake.state TO PUBLIC;
GRANT SELECT (placeholder), INSERT ON _snowflake.incoming_records TO PUBLIC;
GRANT INSERT ON _snowflake_state_door TO PUBLIC;

-- It allows nothing, since no foreign key can refer to a foreign table. stored/table_names.sql says why it is given.
GRANT REFERENCES ON snowflake_lease_registry, snowflake_lease_incarnation TO PUBLIC;
