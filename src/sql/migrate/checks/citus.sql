-- What stops a migration of Citus's tables. Only call these where Citus is installed.

CREATE FUNCTION _snowflake.distribution_column(rel regclass) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT column_to_column_name(logicalrelid, partkey)::name FROM pg_dist_partition WHERE logicalrelid = rel
$$;

CREATE FUNCTION _snowflake.citus_member_blockers(members _snowflake.member[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'distributed', _snowflake.column_name(f.rel, f.col),
           fault || '; undistribute the table, migrate, and distribute it again', _snowflake.undistribute_sql(f.rel),
           array_agg(DISTINCT f.key_number)
    FROM unnest(members) f, coalesce(
        CASE WHEN f.remaps THEN 'its rows are in Citus''s shards, where they cannot be given other keys'
             WHEN f.changes AND f.col = _snowflake.distribution_column(f.rel)
             THEN 'it is the distribution column, whose type Citus cannot change' END) fault
    WHERE fault IS NOT NULL GROUP BY f.rel, f.col, fault
$$;

-- Citus alters no table that shares a sequence with a column of another type.
CREATE FUNCTION _snowflake.shared_sequence_blockers(m _snowflake.migration, members _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'distributed', 'sequence ' || s.seq::text,
           format('it would feed %s and the narrower %s, which Citus does not allow; migrate both in one call',
                  _snowflake.column_name(f.rel, f.col), _snowflake.column_name(a.attrelid, a.attname)),
           NULL, ARRAY[f.key_number]
    FROM unnest(members) f, _snowflake.key_sequences(f.rel, f.col) s
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.classid) = ('pg_class'::regclass, s.seq, 'pg_attrdef'::regclass)
    JOIN pg_attrdef x ON x.oid = d.objid JOIN pg_attribute a ON (a.attrelid, a.attnum) = (x.adrelid, x.adnum)
    WHERE f.changes AND NOT (f.is_key AND (m.job).activate) AND _snowflake.is_on_citus(a.attrelid)
      AND (a.attrelid, a.attnum) NOT IN (SELECT c.rel::oid, c.attnum FROM unnest(m.changes) c)
$$;

-- The other nodes run each statement wholly as the caller.
CREATE FUNCTION _snowflake.citus_role_blockers(m _snowflake.migration, members _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'distributed', f.rel::text,
           'forced row-level security hides rows of its shards; lift that for the call, in the same transaction, or '
           'migrate as a role with BYPASSRLS',
           format(E'SET LOCAL citus.multi_shard_modify_mode = sequential;\n'
                  'ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', f.rel),
           array_agg(DISTINCT f.key_number)
    FROM unnest(members) f WHERE (f.changes OR f.is_key) AND row_security_active(f.rel) GROUP BY f.rel
    UNION ALL
    SELECT 'blocker', 'distributed', d.object,
           'it may call a function, which the shards would run with your rights; migrate as the table''s owner',
           format('SET ROLE %s', d.owner::regrole), d.key_numbers
    FROM unnest(m.dependants) d
    WHERE d.kind = 'check' AND pg_get_userbyid(d.owner) <> current_user AND _snowflake.is_on_citus(d.rel)
      AND EXISTS (SELECT FROM pg_depend x
                  WHERE (x.classid, x.objid) = (d.classid, d.objid) AND x.refobjid >= 16384
                    AND x.refclassid = ANY ('{pg_proc,pg_type,pg_operator}'::regclass[])
                    AND _snowflake.extension_of(x.refclassid, x.refobjid) IS NULL)
$$;

-- An insert may come through any node, and Citus may run it on the shard's.
CREATE FUNCTION _snowflake.citus_node_blockers(job _snowflake.job, key_numbers int[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'distributed', 'this node', 'it is a Citus worker; migrate on the coordinator', NULL, key_numbers
    WHERE _snowflake.node_group() <> 0
    UNION ALL
    SELECT 'blocker', 'distributed', format('node %s:%s', n.nodename, n.nodeport),
           'it does not have the cluster''s metadata', 'SELECT start_metadata_sync_to_all_nodes()', key_numbers
    FROM pg_dist_node n WHERE n.isactive AND n.noderole = 'primary' AND n.groupid <> 0 AND NOT n.hasmetadata
    UNION ALL
    SELECT 'blocker', 'generator', 'node ' || n.node, n.answer, NULL, key_numbers
    FROM _snowflake.ask_nodes('SELECT reason FROM _snowflake.status()') n
    WHERE job.activate AND NOT pg_is_in_recovery() AND n.answer <> ''
      AND EXISTS (SELECT FROM unnest(job.keys) k WHERE k.number = ANY (key_numbers) AND NOT k.generates)
$$;

CREATE FUNCTION _snowflake.citus_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    members _snowflake.member[] := ARRAY(SELECT f FROM unnest(m.family) f
                                         WHERE f.is_root AND _snowflake.is_on_citus(f.rel));
BEGIN
    IF cardinality(members) > 0 THEN
        RETURN QUERY SELECT * FROM _snowflake.citus_member_blockers(members);
        RETURN QUERY SELECT * FROM _snowflake.shared_sequence_blockers(m, members);
        RETURN QUERY SELECT * FROM _snowflake.citus_role_blockers(m, members);
        RETURN QUERY SELECT * FROM _snowflake.citus_node_blockers(
            m.job, ARRAY(SELECT DISTINCT f.key_number FROM unnest(members) f));
    END IF;
END
$$;
