-- The blockers and warnings that only this method has.

-- An integer that joins the key after its renumbering, and holds old keys.
CREATE FUNCTION _snowflake.shadow_late_blockers(state _snowflake.shadow_state) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shadow_late_reference', _snowflake.column_name(f.rel, f.col),
           format('the key has been renumbered, and no online method can give new IDs to a column that still holds '
                  'old keys, which are in %I; snowflake_migrate() can', k.keep_old_as), NULL, ARRAY[k.number]
    FROM unnest((state.job).keys) k,
         LATERAL (SELECT * FROM unnest(state.family) f
                  WHERE f.is_late AND NOT f.remaps AND f.is_root AND k.keep_old_as IS NOT NULL
                    AND _snowflake.is_readable(f.rel) OFFSET 0) f,
         _snowflake.run_on_all_rows(format(
             'SELECT EXISTS (%s AND NOT %s AND %s)', _snowflake.held_values_sql(f),
             _snowflake.has_parent_sql(k, f, k.col, 'integer'), _snowflake.has_parent_sql(k, f, k.keep_old_as, k.kind)))
             r(has_old_keys boolean)
    WHERE r.has_old_keys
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
        ('shadow_replica_rule', (
            SELECT format('rule %I is enabled for replicas, so it would act on the backfill; disable it first',
                          r.rulename)
            FROM pg_rewrite r WHERE r.ev_class = rel AND r.ev_type = '2' AND r.ev_enabled IN ('A', 'R') LIMIT 1)),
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

CREATE FUNCTION _snowflake.shadow_schema_privileges(state _snowflake.shadow_state, twins _snowflake.shadow_twin[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH home AS (
        SELECT c.relnamespace AS schema, c.relowner AS owner
        FROM pg_class c WHERE c.oid = (state.key).tbl
    ), need(role, privilege, schema) AS (
        SELECT current_user, 'CREATE', home.schema FROM home
        UNION
        SELECT current_user, 'CREATE', c.relnamespace
        FROM unnest(twins) twin JOIN pg_class c ON c.oid = twin.rel
        UNION  -- to be given its table's trigger function
        SELECT pg_get_userbyid(t.owner), 'CREATE', home.schema FROM _snowflake.shadow_tables(state.shadowed) t, home
        WHERE NOT t.is_partition AND NOT current_setting('is_superuser')::boolean
        UNION  -- the backfill runs as each table's owner, and a renumbering's triggers run as the key's
        SELECT pg_get_userbyid(c.relowner), 'USAGE', c.relnamespace
        FROM _snowflake.shadow_tables(state.shadowed) t JOIN pg_class c ON c.oid = t.rel
    )
    SELECT 'blocker', 'shadow_privilege', 'schema ' || schema::regnamespace::text,
           format('the shadow method needs the %s privilege on it for role %I', privilege, role),
           format('GRANT %s ON SCHEMA %s TO %I', privilege, schema::regnamespace, role),
           ARRAY[(state.key).number]
    FROM need WHERE NOT has_schema_privilege(role, schema, privilege)
$$;

-- Triggers show another role's migration too, whose record we cannot see.
CREATE FUNCTION _snowflake.shadow_other_migrations(family _snowflake.member[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'under_way', f.rel::text, 'it is part of another online migration; finish or abort that first',
           NULL, array_agg(DISTINCT f.key_number)
    FROM unnest(family) f JOIN pg_trigger t ON t.tgrelid = f.rel
    WHERE t.tgparentid = 0 AND _snowflake.is_our_name(t.tgname) GROUP BY f.rel
$$;

-- It is the client that runs CREATE INDEX CONCURRENTLY.
CREATE FUNCTION _snowflake.shadow_literal_blockers(k _snowflake.key, twin _snowflake.shadow_twin)
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shadow_index_literal', 'an index of ' || twin.rel::text,
           format('it has a constant whose reading can run a domain''s check, with your rights; connect as role %s, '
                  'or use the copy method', owner::regrole), NULL, ARRAY[k.number]
    FROM _snowflake.owner_of(twin.rel) owner
    WHERE _snowflake.is_for_owner_only(ARRAY[twin.definition], owner)
$$;

-- What an application meets under this method, and not under the others.
CREATE FUNCTION _snowflake.shadow_cautions(state _snowflake.shadow_state)
RETURNS TABLE (code text, object text, detail text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'shadow_cached_plans', (state.key).tbl::text,
           format('until finish there are shadows in %s, which breaks COPY without a column list and INSERT ... '
                  'SELECT *. Prepared statements that return the key, or SELECT *, fail once with "cached plan '
                  'must not change result type" at start or finish; prepare them again, or reconnect',
                  string_agg(t.rel::text, ', '))
    FROM _snowflake.shadow_tables(state.shadowed) t WHERE NOT t.is_partition
    UNION ALL
    SELECT 'shadow_subscribers', 'publication ' || quote_ident(p.pubname),
           format('logical subscribers need the change first: before start, add the _new columns of %s there%s',
                  string_agg(DISTINCT t.rel::text, ', '),
                  CASE (state.key).change WHEN 'renumber' THEN ', and the map''s tables if they will be published' END)
    FROM pg_publication p, pg_get_publication_tables(p.pubname::text) published
    JOIN _snowflake.shadow_tables(state.shadowed) t ON t.rel = published.relid GROUP BY p.pubname
    UNION ALL
    SELECT DISTINCT 'shadow_row_function', 'function ' || d.objid::regprocedure::text,
           format('it takes or returns rows of %s, whose columns change at start and at finish', t.rel)
    FROM _snowflake.shadow_tables(state.shadowed) t JOIN pg_class c ON c.oid = t.rel
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.classid) = ('pg_type'::regclass, c.reltype, 'pg_proc'::regclass)
    UNION ALL
    SELECT 'hidden_replica_lag', 'replicas',
           format('without the privileges of pg_read_all_stats, role %I can pause the backfill only for replicas that '
                  'use a replication slot', current_user)
    WHERE EXISTS (SELECT FROM pg_stat_replication r WHERE r.state IS NULL)
$$;

CREATE FUNCTION _snowflake.shadow_findings(state _snowflake.shadow_state, m _snowflake.migration)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
    twins _snowflake.shadow_twin[];
BEGIN
    IF cardinality((m.job).keys) > 1 THEN
        RETURN QUERY SELECT 'blocker', 'shadow_several_keys', _snowflake.job_name(m.job),
                            'the shadow method migrates one key at a time; name one table, or use the copy method, '
                            'snowflake_migrate_online()', NULL, NULL::int[];
        RETURN;
    ELSIF k.kind IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.shadow_other_migrations(m.family);
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.copy_findings(m);
    RETURN QUERY SELECT * FROM _snowflake.shadow_late_blockers(state);
    IF cardinality(state.shadowed) = 0 THEN
        RETURN;
    END IF;
    twins := ARRAY(SELECT twin FROM _snowflake.shadow_twins(state.shadowed) twin);
    RETURN QUERY SELECT 'blocker', f.code, t.rel::text, f.detail, NULL, ARRAY[k.number]
                 FROM _snowflake.shadow_tables(state.shadowed) t, _snowflake.shadow_table_faults(k, t.rel, t.columns) f;
    RETURN QUERY SELECT * FROM _snowflake.shadow_schema_privileges(state, twins);
    RETURN QUERY SELECT b.* FROM unnest(twins) twin, _snowflake.shadow_literal_blockers(k, twin) b;
    RETURN QUERY SELECT 'warning', c.code, c.object, c.detail, NULL, ARRAY[k.number]
                 FROM _snowflake.shadow_cautions(state) c;
END
$$;
