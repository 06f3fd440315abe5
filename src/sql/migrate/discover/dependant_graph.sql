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
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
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
        -- PostgreSQL may alter no column of a table while an expression has a value of its row type, like NULL::t.
        SELECT d.classid, d.objid, d.objsubid, 0::oid, 0::oid, unnest(m.key_numbers)
        FROM unnest(changes) m JOIN pg_class c ON c.oid = m.rel JOIN pg_type t ON t.oid = c.reltype
        CROSS JOIN unnest(ARRAY[t.oid, t.typarray]) row_type
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = ('pg_type'::regclass, row_type, 'n')
        WHERE d.classid = ANY ('{pg_rewrite,pg_policy,pg_constraint,pg_attrdef,pg_trigger}'::regclass[])
           OR d.classid = 'pg_proc'::regclass AND (
                  SELECT concat(p.prosqlbody, p.proargdefaults) ~ format(':(consttype|row_typeid) %s ', row_type)
                  FROM pg_proc p WHERE p.oid = d.objid)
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

-- TimescaleDB drops and makes a chunk's copy of an object with its hypertable's.
CREATE FUNCTION _snowflake.is_of_chunk(classid oid, objid oid, kind text, rel regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.is_chunk(rel) OR kind = 'foreign key' AND _snowflake.is_chunk(
        (SELECT k.confrelid FROM pg_constraint k WHERE (k.tableoid, k.oid) = (classid, objid)))
$$;

-- The dependants, without their SQL. Each comes after all that it needs. An inherited check comes
-- before its parent's, which then merges with it, and is dropped after it, when it can be.
-- Foreign keys act in the order in which they were made, so they keep that.
CREATE FUNCTION _snowflake.dependant_objects(changes _snowflake.column_change[]) RETURNS _snowflake.dependant[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_chunks boolean := _snowflake.has_timescaledb();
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
        WHERE NOT (has_chunks AND _snowflake.is_of_chunk(n.classid, n.objid, c.kind, c.rel))
        ORDER BY n.depth, CASE WHEN c.kind = 'check' THEN (SELECT count(*) FROM _snowflake.table_tree(c.rel)) END,
                 CASE WHEN c.kind = 'foreign key' THEN n.objid END, object COLLATE "C"
    LOOP
        d.position := cardinality(objects) + 1;
        d.kind := next.kind;
        d.classid := next.classid;
        d.objid := next.objid;
        d.rel := next.rel;
        d.object := next.object;
        d.owner := next.owner;
        d.key_numbers := next.key_numbers;
        d.blocker_code := CASE next.depth WHEN 500 THEN 'view_cycle' END;
        d.blocker := CASE next.depth WHEN 500 THEN 'it is, or depends on, part of a cycle of views or functions' END;
        objects := objects || d;
    END LOOP;
    RETURN objects;
END
$$;
