-- Finds the check constraints that new IDs violate.

-- Whether a check is false when one column has this value, whatever the others hold.
CREATE FUNCTION _snowflake.check_refuses(check_id oid, attnum smallint, type_id oid, value text) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_check_refuses' LANGUAGE c STABLE STRICT;

-- Tries each check on the family with a few IDs of today. Where old keys stay, two kinds only warn:
-- a child table's own, and a reference's that refuses small numbers too, as status_id IN (1, 2) does.
CREATE FUNCTION _snowflake.check_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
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
    WHERE refused IS NOT NULL AND k.change <> 'restore' AND NOT _snowflake.is_our_name(x.conname)
    GROUP BY x.oid, x.conname, f.rel, is_certain ORDER BY 3
$$;
