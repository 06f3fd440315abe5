-- A partition gives no role more than its parent does.
--
-- A query that names a partition meets only that table's privileges and policies, and a new table starts with its
-- creator's default privileges and no row security. Nor does it follow a later change to the parent. So a new one
-- keeps only what readers of partitions need, and each call takes from the others what a table above does not give.
--
-- Under row security it gets one policy: a row can be read if the parent shows it. Copies of the parent's policies
-- would be out of date after each change to them.

-- The partitions that we made, as far as their names tell.
CREATE FUNCTION _snowflake.made_partitions(parent regclass) RETURNS regclass[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT b.partition FROM _snowflake.partition_bounds(parent) b JOIN pg_class c ON c.oid = b.partition
                 WHERE c.relkind = 'r' AND b.from_id IS NOT NULL AND _snowflake.is_partition_name(c.relname)
                   AND pg_has_role(c.relowner, 'USAGE'))
$$;

-- The parent and the tables above it. Unlike pg_partition_ancestors(), this locks none.
CREATE FUNCTION _snowflake.tables_above(parent regclass) RETURNS SETOF pg_class
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE above(rel) AS (
        SELECT parent::oid UNION SELECT i.inhparent FROM pg_inherits i JOIN above a ON a.rel = i.inhrelid)
    SELECT c.* FROM above a JOIN pg_class c ON c.oid = a.rel
$$;

-- pg_dump and logical replication read the partitions themselves. They log in, and only read or bypass row security.
-- An application's role has no such need, and may read a partition only where our policy asks the parent each time.
CREATE FUNCTION _snowflake.may_read_new_partitions(parent regclass, grantee oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM _snowflake.tables_above(parent) t WHERE t.relrowsecurity)
        OR EXISTS (SELECT FROM pg_roles r
                   WHERE r.rolcanlogin AND pg_has_role(r.oid, grantee, 'USAGE')
                     AND (r.oid = grantee AND r.rolbypassrls
                          OR NOT has_table_privilege(r.oid, parent, 'INSERT, UPDATE, DELETE')))
$$;

-- A grant to a role that no default privileges name is left as the user's own, unless the first partition that we made
-- shares it with others. That is how default privileges look once they have been withdrawn.
CREATE FUNCTION _snowflake.excess_grants(parent regclass, partitions regclass[], are_new boolean)
RETURNS TABLE (partition regclass, statement text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH held AS (
        SELECT a.grantee, a.privilege_type AS privilege, a.is_grantable, array_agg(c.oid) AS tables,
               NOT are_new OR a.privilege_type = 'SELECT' AND _snowflake.may_read_new_partitions(parent, a.grantee)
                   AS is_wanted,
               CASE a.grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(a.grantee) END AS role
        FROM unnest(partitions) p(rel) JOIN pg_class c ON c.oid = p.rel, aclexplode(nullif(c.relacl, '{}')) a
        WHERE a.grantor = c.relowner AND a.grantee <> c.relowner GROUP BY 1, 2, 3
    ), excess AS (
        SELECT unnest(h.tables) AS rel, h.grantee, h.privilege, above.has_privilege AS is_only_option
        FROM held h,
             LATERAL (SELECT h.is_wanted AND bool_and(has_table_privilege(h.role, t.oid, h.privilege)),
                             bool_and(has_table_privilege(h.role, t.oid, h.privilege || ' WITH GRANT OPTION'))
                      FROM _snowflake.tables_above(parent) t) above(has_privilege, has_option)
        WHERE (NOT above.has_privilege OR h.is_grantable AND NOT above.has_option)
          AND (cardinality(h.tables) > 1 AND (SELECT min(p::oid) FROM unnest(partitions) p) = ANY (h.tables)
               OR h.grantee IN (SELECT a.grantee FROM pg_default_acl d, aclexplode(nullif(d.defaclacl, '{}')) a
                                WHERE d.defaclobjtype = 'r' AND d.defaclnamespace IN (
                                    0, (SELECT c.relnamespace FROM pg_class c WHERE c.oid = parent)))))
    SELECT e.rel::regclass,
           format('REVOKE %s%s ON %s FROM %s CASCADE', CASE WHEN e.is_only_option THEN 'GRANT OPTION FOR ' END,
                  string_agg(e.privilege, ', ' ORDER BY e.privilege), e.rel::regclass,
                  CASE e.grantee WHEN 0 THEN 'PUBLIC' ELSE e.grantee::regrole::text END)
    FROM excess e GROUP BY e.rel, e.grantee, e.is_only_option
$$;

-- A row is known by its place, since the key need not be unique. The key lets the server skip the other partitions.
-- The owner sees every row of a partition that is detached, or being detached: DETACH checks foreign keys with a query,
-- which would pass over what forced row security hides. That query still sees the row of pg_inherits that DETACH has
-- deleted, with an xmax no older than the transaction.
CREATE FUNCTION _snowflake.parent_policy_sql(parent regclass, partition regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'CREATE POLICY snowflake_as_parent ON %1$s FOR SELECT USING (%2$s OR EXISTS (SELECT FROM pg_class c'
        ' WHERE c.oid = %1$s.tableoid AND pg_has_role(c.relowner, ''USAGE'') AND NOT EXISTS ('
        'SELECT FROM pg_inherits i WHERE i.inhrelid = c.oid AND NOT i.inhdetachpending AND age(i.xmax) > 0)))',
        partition, string_agg(format(
            'EXISTS (SELECT FROM %1$s above WHERE above.%3$I = %2$s.%3$I AND above.tableoid = %2$s.tableoid'
            ' AND above.ctid = %2$s.ctid)', t.oid::regclass, partition, _snowflake.partition_key(parent)), ' AND '))
    FROM _snowflake.tables_above(parent) t
$$;

-- The same rule as a function, since Citus allows no subquery in a policy. In a shard, `rel` and the tables above it
-- are shards too.
CREATE FUNCTION _snowflake.parent_shows(rel oid, place tid, key name, id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    above regclass;
    is_shown boolean := false;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_inherits i WHERE i.inhrelid = rel AND NOT i.inhdetachpending AND age(i.xmax) > 0) THEN
        -- Citus hides a shard's row of pg_class from clients. Its row type has the same owner.
        RETURN (SELECT pg_has_role(t.typowner, 'USAGE') FROM pg_depend d JOIN pg_type t ON t.oid = d.objid
                WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = rel AND d.classid = 'pg_type'::regclass
                  AND t.typrelid = rel);
    END IF;
    FOR above IN SELECT a.relid FROM pg_partition_ancestors(rel) a WHERE a.relid <> rel LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %I = $1 AND tableoid = $2 AND ctid = $3)', above, key)
            INTO is_shown USING id, rel, place;
        EXIT WHEN NOT is_shown;
    END LOOP;
    RETURN is_shown;
END
$$;

-- Where Citus is installed, any table may be distributed later.
CREATE FUNCTION _snowflake.partition_policy_sql(parent regclass, partition regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM pg_extension e WHERE e.extname = 'citus')
                THEN format('CREATE POLICY snowflake_as_parent ON %s FOR SELECT'
                            ' USING (_snowflake.parent_shows(tableoid, ctid, %2$L, %2$I))',
                            partition, _snowflake.partition_key(parent))
                ELSE _snowflake.parent_policy_sql(parent, partition) END
$$;

-- A partition with the user's own policies keeps just those. One that has only ours follows the parent back too.
-- A subscription writes as the owner, and stops at a table that forces row security on it.
CREATE FUNCTION _snowflake.row_security_changes(parent regclass, partitions regclass[])
RETURNS TABLE (partition regclass, statement text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH above AS (
        SELECT bool_or(t.relrowsecurity) AS is_on,
               bool_or(t.relrowsecurity AND t.relforcerowsecurity) AND NOT EXISTS (
                   SELECT FROM pg_subscription_rel s JOIN pg_inherits i ON i.inhrelid = s.srrelid
                   WHERE i.inhparent = parent) AS is_forced
        FROM _snowflake.tables_above(parent) t)
    SELECT p.rel, change.statement
    FROM above, unnest(partitions) p(rel) JOIN pg_class c ON c.oid = p.rel,
         LATERAL (SELECT ARRAY(SELECT y.polname FROM pg_policy y WHERE y.polrelid = c.oid)) policies(names),
         LATERAL (
             SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', p.rel) WHERE is_on AND NOT c.relrowsecurity
             UNION ALL
             SELECT _snowflake.partition_policy_sql(parent, p.rel)
             WHERE is_on AND NOT c.relrowsecurity AND names = '{}'
             UNION ALL
             SELECT format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', p.rel)
             WHERE is_forced AND NOT c.relforcerowsecurity
             UNION ALL
             SELECT format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', p.rel)
             WHERE NOT is_forced AND c.relforcerowsecurity AND names = '{snowflake_as_parent}'
             UNION ALL
             SELECT format(form, p.rel)
             FROM unnest(ARRAY['ALTER TABLE %s DISABLE ROW LEVEL SECURITY',
                               'DROP POLICY snowflake_as_parent ON %s']) form
             WHERE NOT is_on AND names = '{snowflake_as_parent}') change(statement)
$$;

-- Returns the statements that it ran.
CREATE FUNCTION _snowflake.restrict_partitions(parent regclass, partitions regclass[], are_new boolean) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statements text[] := ARRAY(
        SELECT s.statement
        FROM (SELECT * FROM _snowflake.excess_grants(parent, partitions, are_new)
              UNION ALL
              SELECT * FROM _snowflake.row_security_changes(parent, partitions)) s
        ORDER BY s.partition, s.statement COLLATE "C");
    statement text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        EXECUTE statement;
    END LOOP;
    RETURN statements;
END
$$;

-- Partitions that others made, or that one transaction had no room to lock, may still show what the parent hides.
CREATE FUNCTION _snowflake.warn_of_open_partitions(parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unguarded regclass[] := ARRAY(
        SELECT c.oid FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
        WHERE i.inhparent = parent AND NOT c.relrowsecurity
          AND EXISTS (SELECT FROM _snowflake.tables_above(parent) t WHERE t.relrowsecurity)
          AND EXISTS (SELECT FROM aclexplode(nullif(c.relacl, '{}')) a WHERE a.grantee <> c.relowner)
        ORDER BY 1);
BEGIN
    IF unguarded <> '{}' THEN
        RAISE WARNING 'row security of % does not cover % of its partitions', parent, cardinality(unguarded)
            USING DETAIL = format('A role with a grant on %s can read all of its rows.', unguarded[1]),
                HINT = 'Enable row security on the partitions that you made. For any others, call this again.';
    END IF;
END
$$;

-- Brings the partitions that we made earlier into line. Revoking holds nobody up, but a change of row security locks
-- its table. The parent is locked with those, so that a query waits there and not among the partitions.
CREATE FUNCTION _snowflake.mend_partitions(parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    partitions regclass[] := _snowflake.made_partitions(parent);
    to_lock regclass[] := ARRAY(SELECT DISTINCT s.partition FROM _snowflake.row_security_changes(parent, partitions) s
                                ORDER BY 1 DESC);
    room int := least(_snowflake.lock_table_size() / 2, cardinality(to_lock));
    statements text[];
BEGIN
    IF to_lock <> '{}' THEN
        PERFORM _snowflake.lock_around(parent, parent || to_lock[:room]);
    END IF;
    statements := _snowflake.restrict_partitions(
        parent, ARRAY(SELECT unnest(partitions) EXCEPT SELECT unnest(to_lock[room + 1:])), are_new => false);
    IF statements <> '{}' THEN
        RAISE NOTICE 'changed the privileges of partitions of %, to give no role more than that table does', parent
            USING DETAIL = array_to_string(statements[:20], E';\n') || ';'
                || CASE WHEN cardinality(statements) > 20
                        THEN format(E'\nand %s more.', cardinality(statements) - 20) ELSE '' END;
    END IF;
    PERFORM _snowflake.warn_of_open_partitions(parent);
END
$$;

-- For a partition that is detached, and must no longer depend on the parent. Row security then hides its rows from all
-- but the owner.
CREATE FUNCTION _snowflake.drop_parent_policy(partition regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_policy y WHERE y.polrelid = partition AND y.polname = 'snowflake_as_parent') THEN
        EXECUTE format('DROP POLICY snowflake_as_parent ON %s', partition);
        EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', partition);
    END IF;
END
$$;
