-- What a migration does to those who consume the tables' changes. Logical decoding tells them neither of a
-- column's new type nor of the values that a rewrite gave it.

-- The members that a copy elsewhere must follow. Those of a key that was only widened may still be narrow there,
-- when it is activated. Unlogged and temporary tables are not decoded.
CREATE FUNCTION _snowflake.replicated_members(m _snowflake.migration) RETURNS SETOF _snowflake.member
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT f.* FROM unnest(m.family) f JOIN pg_class c ON c.oid = f.rel AND c.relpersistence = 'p'
    WHERE f.changes OR (m.job).activate AND NOT f.stays_text AND f.key_number IN (
        SELECT k.number FROM unnest((m.job).keys) k JOIN _snowflake.state s ON (s.tbl, s.key) = (k.tbl, k.col)
        WHERE s.phase = 'widened' AND NOT k.generates)
$$;

-- The tables of pglogical's replication sets, with their lists of columns. If the caller may not read those,
-- one row of NULLs, which stands for all.
CREATE FUNCTION _snowflake.pglogical_tables() RETURNS TABLE (set_name name, rel regclass, columns text[])
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension e WHERE e.extname = 'pglogical') THEN
        RETURN QUERY EXECUTE format('SELECT set_name, set_reloid, set_att_list FROM %1$I.replication_set_table '
                                    'JOIN %1$I.replication_set USING (set_id)', 'pglogical');
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NEXT;
END
$$;

-- Each way by which a member's values leave the database. is_read: a slot here may be reading it.
-- The slots of pgoutput and pglogical send only what is published; any other is taken to send everything.
CREATE FUNCTION _snowflake.outlets(members _snowflake.member[])
RETURNS TABLE (object text, kind text, is_read boolean, f _snowflake.member)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH slot AS MATERIALIZED (
        SELECT s.slot_name, s.plugin FROM pg_replication_slots s
        WHERE s.slot_type = 'logical' AND s.database = current_database() AND s.wal_status IS DISTINCT FROM 'lost'
    ), published AS MATERIALIZED (  -- lists of columns came with PostgreSQL 15
        SELECT p.pubname, t.relid, nullif(to_jsonb(t)->'attrs', 'null') AS attnums
        FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
    )
    SELECT 'publication ' || quote_ident(p.pubname), 'publication',
           EXISTS (SELECT FROM slot WHERE plugin = 'pgoutput'), f
    FROM published p JOIN unnest(members) f ON f.rel = p.relid WHERE (p.attnums @> to_jsonb(f.attnum)) IS NOT FALSE
    UNION ALL
    SELECT 'replication set ' || quote_ident(t.set_name), 'pglogical',
           EXISTS (SELECT FROM slot WHERE plugin ^@ 'pglogical'), f
    FROM _snowflake.pglogical_tables() t JOIN unnest(members) f ON f.rel = t.rel
    WHERE (f.col = ANY (t.columns)) IS NOT FALSE
    UNION ALL
    SELECT 'replication slot ' || quote_ident(slot_name),
           CASE WHEN plugin ^@ 'pglogical' THEN 'pglogical' ELSE 'slot' END, true, f
    FROM slot, unnest(members) f
    WHERE CASE WHEN plugin ^@ 'pglogical' THEN EXISTS (SELECT FROM _snowflake.pglogical_tables() t WHERE t.rel IS NULL)
               ELSE plugin <> 'pgoutput' END
$$;

CREATE FUNCTION _snowflake.consumer_advice(kind text, remaps boolean) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN remaps AND kind = 'slot'
        THEN 'its consumer would never hear that the keys in %s changed. Stop it, migrate, and start it again from a '
             'new snapshot'
        WHEN remaps
        THEN 'subscribers would keep the old keys of %s, so later updates and deletes would miss their rows. Drop '
             'each subscription, migrate, give the subscribers the new schema, with any table that the migration '
             'has added, empty their tables, and subscribe again'
        WHEN kind = 'slot' THEN 'its consumer must take 64-bit values in %s first'
        WHEN kind = 'pglogical'
        THEN 'subscribers must widen %s too, and pglogical sends integers in binary, so the types must never differ '
             'while rows flow. Stop the writes, wait with pglogical.wait_slot_confirm_lsn(NULL, NULL), widen the '
             'subscribers, migrate, and then let writes go on'
        ELSE 'subscribers must widen %s first, or they stop at the first new ID. One with binary = true stops as soon '
             'as the types differ: run ALTER SUBSCRIPTION ... SET (binary = false) there first, and set it back when '
             'it has caught up with the migration' END
$$;

-- A widening that no slot reads only warns: a subscriber could still be reading from a standby.
CREATE FUNCTION _snowflake.consumer_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN (f).remaps OR is_read THEN 'blocker' ELSE 'warning' END, 'publication', object,
           format(_snowflake.consumer_advice(kind, (f).remaps),
                  _snowflake.name_list(array_agg(DISTINCT _snowflake.column_name((f).rel, (f).col)))),
           CASE WHEN kind <> 'slot' AND NOT (f).remaps THEN E'-- On each subscriber:\n' || string_agg(
               DISTINCT format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', coalesce(pg_partition_root((f).rel), (f).rel),
                               (f).col, (f).new_type), E';\n') END,
           array_agg(DISTINCT (f).key_number)
    FROM _snowflake.outlets(ARRAY(SELECT r FROM _snowflake.replicated_members(m) r))
    GROUP BY object, kind, is_read, (f).remaps ORDER BY object
$$;

-- The other side: tables that a subscription fills.
CREATE FUNCTION _snowflake.subscription_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE fault WHEN 'none' THEN 'warning' ELSE 'blocker' END,
           CASE fault WHEN 'none' THEN 'subscription' ELSE 'publication' END, 'subscription ' || quote_ident(s.subname),
           format(CASE fault
               WHEN 'keys' THEN 'its publisher would go on sending the old keys of %s, so updates and deletes would '
                                'miss their rows; migrate the publisher, and copy the rows afresh'
               WHEN 'binary' THEN 'it has binary = true, and would stop as soon as a type in %s differs from the '
                                  'publisher''s; turn that off until both are widened'
               ELSE 'it fills %s, and its publisher goes on sending its own keys' END,
               _snowflake.name_list(array_agg(DISTINCT f.rel::text))),
           CASE fault WHEN 'binary' THEN format('ALTER SUBSCRIPTION %I SET (binary = false)', s.subname) END,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_subscription_rel r ON r.srrelid = f.rel JOIN pg_subscription s ON s.oid = r.srsubid,
    LATERAL (SELECT CASE WHEN f.remaps THEN 'keys'
                         WHEN f.changes AND s.subbinary THEN 'binary' ELSE 'none' END) x(fault)
    GROUP BY s.subname, fault
$$;

CREATE FUNCTION _snowflake.replication_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.consumer_findings(m)
    UNION ALL
    SELECT * FROM _snowflake.subscription_findings(m)
    UNION ALL
    SELECT 'warning', 'publishes_records', 'publication ' || quote_ident(p.pubname),
           'it includes the extension''s record of migrations, so its subscribers need the extension first', NULL, NULL
    FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
    WHERE t.relid = '_snowflake.state_store'::regclass
$$;
