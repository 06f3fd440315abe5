-- What the plan says of the columns that seem to hold a key.

CREATE FUNCTION _snowflake.suspect_name(r _snowflake.likely_reference) RETURNS text
LANGUAGE sql STABLE RETURN _snowflake.column_name(((r).suspect).rel, ((r).suspect).col);

-- The reference that it would be. A polymorphic column whose types say nothing has the key in all rows: of a
-- renumbered key because its own name says so, and of a widened one because that does no harm.
CREATE FUNCTION _snowflake.reference_of(r _snowflake.likely_reference) RETURNS _snowflake.reference
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
    entry _snowflake.also_entry;
BEGIN
    entry.rel := s.rel;
    entry.col := s.col;
    entry.parent := k.tbl;
    entry.when_col := CASE WHEN s.type_value IS NOT NULL OR k.change <> 'widen' THEN s.type_col END;
    RETURN ROW(s.rel, s.col, entry.when_col, s.type_value,
               _snowflake.holds_text(entry, _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))),
               true)::_snowflake.reference;
END
$$;

-- Its entry of "also", as a literal. NULL where any guess at one could ruin the rows of other types.
CREATE FUNCTION _snowflake.advised_entry(r _snowflake.likely_reference) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT quote_literal(_snowflake.also_text(x, (r.key).tbl))
    FROM _snowflake.reference_of(r) x
    WHERE NOT r.is_disputed AND (x.when_col IS NULL OR x.when_value IS NOT NULL OR r.likelihood = 3)
      AND (r.is_best OR r.is_proven)
$$;

-- One finding for some columns that have the same verdict, other than to follow.
CREATE FUNCTION _snowflake.reference_finding(alike _snowflake.likely_reference[]) RETURNS _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r _snowflake.likely_reference := alike[1];
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
    said record;
    f _snowflake.finding;
BEGIN
    SELECT array_agg(DISTINCT _snowflake.suspect_name(a)) AS columns, array_agg(DISTINCT (a.key).number) AS numbers,
           _snowflake.name_list(array_agg(DISTINCT (a.key).tbl::text)) AS tables,
           string_agg(DISTINCT _snowflake.advised_entry(a), ', ') AS entries,
           string_agg(DISTINCT quote_literal(_snowflake.suspect_name(a)), ', ') AS exclusions,
           _snowflake.name_list(array_agg(DISTINCT quote_literal((a.suspect).field))
                                FILTER (WHERE (a.suspect).field <> '')) AS fields
    INTO said FROM unnest(alike) a;
    f.severity := CASE r.verdict WHEN 'mention' THEN 'warning' ELSE 'blocker' END;
    f.code := CASE r.verdict WHEN 'embedded' THEN 'embedded_key' ELSE 'likely_reference' END;
    f.object := _snowflake.name_list(said.columns);
    f.key_numbers := said.numbers;
    f.detail := concat(
        coalesce('its field ' || said.fields, 'it'), ' seems to hold keys of ', said.tables,
        CASE WHEN cardinality(alike) = 1 AND r.matched > 0
             THEN format(' (%s of %s sampled values match)', r.matched, r.tried) END,
        CASE WHEN r.verdict = 'embedded' THEN ' inside its values, where they cannot be changed'
             WHEN r.verdict = 'retype' OR k.change = 'widen' THEN ', and new IDs will not fit it'
             ELSE ', and would not change with them' END, '; ',
        CASE WHEN r.verdict = 'embedded' AND k.change = 'restore'
             THEN 'accept this, and put the old keys there afterwards'
             WHEN r.verdict = 'embedded' THEN format('accept this, and update it afterwards from %I', k.keep_old_as)
             WHEN r.verdict = 'retype' THEN 'change its type'
             WHEN said.entries IS NOT NULL
             THEN format('pass also => ARRAY[%s]%s', said.entries,
                         CASE k.change WHEN 'restore' THEN ' to snowflake_migrate() first' END)
             WHEN s.type_col IS NOT NULL
             THEN format('name it in "also", with "when" and each value of %I that stands for such a table', s.type_col)
             ELSE 'it may hold another table''s too; name it in "also", with "when" if only some rows are this '
                  'table''s' END,
        format('. If it is no reference, pass exclude => ARRAY[%s]', said.exclusions));
    f.sql := CASE WHEN r.verdict = 'retype'
                  THEN format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', s.rel, s.col,
                              CASE WHEN s.class IN ('integer', 'numeric') THEN 'bigint' ELSE 'text' END
                              || CASE WHEN s.is_array THEN '[]' ELSE '' END)
                  WHEN s.type_col IS NOT NULL AND said.entries IS NULL AND r.verdict = 'doubt'
                  THEN format('SELECT %I, count(*) FROM %s GROUP BY 1', s.type_col, s.rel) END;
    RETURN f;
END
$$;

-- A finding for each column. Where that would be over 40, as with no foreign keys or a schema for each tenant, those
-- of like tables share one.
CREATE FUNCTION _snowflake.reference_findings(judged _snowflake.likely_reference[]) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    SELECT ARRAY(
        SELECT _snowflake.reference_finding(array_agg(r ORDER BY NOT (r).is_best, name))
        FROM (SELECT r, name, count(*) FILTER (WHERE r.is_best) OVER () AS total, t.relname
              FROM unnest(judged) r JOIN pg_class t ON t.oid = (r.key).tbl, _snowflake.suspect_name(r) name
              WHERE r.verdict <> 'follow') listed
        GROUP BY (r).verdict, CASE WHEN total > 40 AND (r).verdict <> 'retype' AND _snowflake.advised_entry(r) <> ''
                                   THEN relname::text ELSE name END COLLATE "C"
        ORDER BY min(name COLLATE "C"))
$$;

-- Names the columns that follow unasked, once for each key.
CREATE FUNCTION _snowflake.following_warnings(following _snowflake.likely_reference[]) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW('warning', 'reference_follows', _snowflake.column_name((r.key).tbl, (r.key).col),
                   'with no foreign key, these seem to hold it, and change with it unless they are in "exclude": '
                   || string_agg(DISTINCT _snowflake.suspect_name(r), ', '), NULL,
                   ARRAY[(r.key).number])::_snowflake.finding
        FROM unnest(following) r WHERE r.is_best OR r.is_proven OR r.is_in_code
        GROUP BY (r.key).number, (r.key).tbl, (r.key).col ORDER BY (r.key).number)
$$;

-- A foreign key's field takes the range of its target, but a field for any other column keeps its own. From 4.2 Django
-- finds no row beyond that range. Only 4.1 and later make identity columns; without one its version cannot be known.
CREATE FUNCTION _snowflake.narrow_field_findings(following _snowflake.likely_reference[], activate boolean)
RETURNS _snowflake.finding[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(CASE WHEN activate AND bool_or(NOT (r.key).is_named) AND EXISTS (
                            SELECT FROM pg_attribute a WHERE a.attrelid >= 16384 AND a.attidentity <> '')
                        THEN 'blocker' ELSE 'warning' END, 'narrow_model', _snowflake.suspect_name(r),
                   'its Django model has a 32-bit field, and will not find rows with new IDs; deploy the model with a '
                   '64-bit one first, such as PositiveBigIntegerField', NULL,
                   array_agg(DISTINCT (r.key).number))::_snowflake.finding
        FROM unnest(following) r
        WHERE (r.suspect).class = 'integer' AND (r.suspect).is_narrow AND (SELECT _snowflake.is_django_database())
        GROUP BY _snowflake.suspect_name(r) ORDER BY _snowflake.suspect_name(r))
$$;
