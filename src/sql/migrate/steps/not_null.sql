-- The NOT NULLs of a column whose type changes.

-- From PostgreSQL 18 a NOT NULL has a name, and a change of type fails where a table declares its own under another
-- name than an ancestor's, or as valid under one that is not. So the constraints are parted for the change, from the
-- top down, and joined again from the bottom up. A script carries a copy of this function, and of those that it calls.
CREATE FUNCTION _snowflake.not_null_sql(root regclass, col name, OUT before text[], OUT after text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    constraints pg_constraint[] := ARRAY(
        SELECT x FROM _snowflake.table_tree(root) part
        JOIN pg_attribute a ON a.attrelid = part AND a.attname = col
        JOIN pg_constraint x ON x.conrelid = part AND x.contype = 'n' AND x.conkey[1] = a.attnum
        WHERE NOT x.connoinherit);
    k record;
BEGIN
    IF NOT EXISTS (
        SELECT FROM unnest(constraints) above, _snowflake.table_tree(above.conrelid) part, unnest(constraints) below
        WHERE above.conislocal AND below.conislocal AND below.conrelid = part
          AND (below.conname <> above.conname OR below.convalidated AND NOT above.convalidated))
    THEN
        RETURN;
    END IF;
    FOR k IN
        SELECT x.*, t.oid::regclass AS rel, t.relkind, t.relispartition, t.relhassubclass,
               EXISTS (SELECT FROM pg_constraint p
                       WHERE p.conrelid = t.oid AND p.contype = 'p' AND p.conkey @> x.conkey)
               OR a.attidentity <> '' AS is_needed
        FROM unnest(constraints) x JOIN pg_class t ON t.oid = x.conrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.oid, x.conkey[1])
        WHERE x.conislocal OR NOT t.relispartition
        ORDER BY (SELECT count(*) FROM _snowflake.table_tree(t.oid)) DESC, t.oid::regclass::text COLLATE "C"
    LOOP
        IF k.relkind = 'p' THEN  -- which cannot have NO INHERIT
            before := before || format('ALTER TABLE %s DROP CONSTRAINT %I', k.rel, k.conname);
            after := format('ALTER TABLE %s ADD CONSTRAINT %I %s', k.rel, k.conname, pg_get_constraintdef(k.oid))
                || _snowflake.notes_sql(format('CONSTRAINT %I ON %s', k.conname, k.rel), 'pg_constraint', k.oid)
                || after;
        ELSIF NOT k.conislocal AND k.convalidated AND NOT k.is_needed THEN
            -- Its parent's NO INHERIT would make it the table's own for good. INHERIT makes it again, as valid.
            before := before || format('ALTER TABLE ONLY %s DROP CONSTRAINT IF EXISTS %I', k.rel, k.conname);
        ELSIF k.relhassubclass THEN
            before := before || format('ALTER TABLE %s ALTER CONSTRAINT %I NO INHERIT', k.rel, k.conname);
            after := format('ALTER TABLE %s ALTER CONSTRAINT %I INHERIT', k.rel, k.conname) || after;
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.not_null_steps(changes _snowflake.column_change[], joins boolean)
RETURNS SETOF _snowflake.step LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM unnest(changes) c, _snowflake.not_null_sql(c.rel, c.col) around, _snowflake.step_of(
        'not_null', _snowflake.column_name(c.rel, c.col),
        CASE WHEN joins THEN 'join its NOT NULL to its children''s again'
             ELSE 'part its NOT NULL from its children''s' END,
        CASE WHEN joins THEN around.after ELSE around.before END, _snowflake.owner_of(c.rel)) s
    WHERE c.is_root AND current_setting('server_version_num')::int >= 180000
$$;

-- A domain's NOT NULL passes to the column. A child can lack the one that its parent has, if that is NO INHERIT.
CREATE FUNCTION _snowflake.domain_not_null_steps(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM unnest(changes) c JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum),
    _snowflake.step_of(
        'domain', _snowflake.column_name(c.rel, c.col), 'give it the NOT NULL that its domain had',
        ARRAY[format('ALTER TABLE %s ALTER COLUMN %I SET NOT NULL', c.rel, c.col)], _snowflake.owner_of(c.rel)) s
    WHERE NOT a.attnotnull AND EXISTS (SELECT FROM _snowflake.type_chain(a.atttypid) t WHERE t.typnotnull)
      AND NOT EXISTS (SELECT FROM pg_inherits i JOIN pg_attribute above ON above.attrelid = i.inhparent
                      WHERE i.inhrelid = c.rel AND above.attname = c.col AND NOT above.attnotnull)
$$;
