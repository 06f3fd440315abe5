-- Inheritance children and partitions that number their own rows. Old keys, and keys after an undo, come from one
-- counter for the whole tree: several could not each be moved past the keys without meeting.

-- The tables of a tree whose column has a default or an identity of its own, from the top down.
CREATE FUNCTION _snowflake.counting_tables(tbl regclass, col name) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT rel FROM _snowflake.table_tree(tbl) WITH ORDINALITY tree(rel, place)
        JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col
        WHERE _snowflake.column_default(rel, col) IS NOT NULL OR _snowflake.has_own_identity(a) ORDER BY place);
END
$$;

-- From PostgreSQL 17 a partition is marked with its parent's identity, and has no sequence.
CREATE FUNCTION _snowflake.has_own_identity(a pg_attribute) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN a.attidentity <> '' AND EXISTS (
        SELECT FROM pg_depend d
        WHERE (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
          AND d.classid = 'pg_class'::regclass AND d.deptype = 'i');
END
$$;

-- Whether this very column owns a sequence, or has it in its default.
CREATE FUNCTION _snowflake.is_sequence_of(seq regclass, a pg_attribute) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_depend d
                   WHERE (d.classid, d.objid, d.refclassid, d.refobjid, d.refobjsubid)
                       = ('pg_class'::regclass, seq, 'pg_class'::regclass, a.attrelid, a.attnum))
        OR EXISTS (SELECT FROM pg_attrdef x JOIN pg_depend d ON (d.classid, d.objid) = ('pg_attrdef'::regclass, x.oid)
                   WHERE (x.adrelid, x.adnum) = (a.attrelid, a.attnum)
                     AND (d.refclassid, d.refobjid) = ('pg_class'::regclass, seq))
        OR seq::oid IS NOT DISTINCT FROM _snowflake.sequence_by_name(a.attrelid, a.attname);
END
$$;

-- A child's default may call an identity's sequence, and so goes first.
CREATE FUNCTION _snowflake.drop_identities_sql(tbl regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT array_agg(format(CASE a.attidentity WHEN '' THEN 'ALTER TABLE ONLY %s ALTER COLUMN %I DROP DEFAULT'
                                    ELSE 'ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY' END, rel, col)
                             ORDER BY a.attidentity <> '', rel::text)
            FROM unnest(_snowflake.counting_tables(tbl, col)) rel
            JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col
            HAVING bool_or(a.attidentity <> ''));
END
$$;

-- An identity is not inherited, so the children call its sequence. Unlike the identity, that needs a privilege.
CREATE FUNCTION _snowflake.share_identity(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seq text := pg_get_serial_sequence(tbl::text, col);
    children regclass[] := ARRAY(SELECT rel FROM _snowflake.table_tree(tbl) rel
                                 JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col WHERE a.attidentity = '');
    statement text;
BEGIN
    FOREACH statement IN ARRAY
        ARRAY(SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I SET DEFAULT nextval(%L)', rel, col, seq)
              FROM unnest(children) rel)
        || ARRAY(SELECT DISTINCT format('GRANT USAGE ON SEQUENCE %s TO %s', seq,
                                        CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END)
                 FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND NOT a.attisdropped,
                      aclexplode(coalesce(c.relacl, acldefault('r', c.relowner)) || a.attacl) g
                 WHERE c.oid = ANY (children) AND g.privilege_type = 'INSERT'
                   AND g.grantee <> _snowflake.owner_of(tbl))
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
