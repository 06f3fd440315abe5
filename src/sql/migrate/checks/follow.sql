-- Adds to a job the references that no foreign key declares, and findings for those that are in doubt.
-- references/README.md gives the rules.

-- Those of some columns that code also joins or copies to a key outside the family.
CREATE FUNCTION _snowflake.meeting_other_keys(m _snowflake.migration, columns _snowflake.table_column[])
RETURNS _snowflake.table_column[] LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other _snowflake.member;
    others _snowflake.migration;
BEGIN
    others.job := m.job;
    other.key_number := 0;
    other.is_key := true;
    other.changes := false;
    FOR other.rel, other.attnum IN
        SELECT x.conrelid, x.conkey[1] FROM pg_constraint x
        WHERE x.contype IN ('p', 'f') AND x.conrelid >= 16384 AND cardinality(x.conkey) = 1
        EXCEPT SELECT f.rel, f.attnum FROM unnest(m.family) f
    LOOP
        others.family := others.family || other;
    END LOOP;
    RETURN ARRAY(
        SELECT DISTINCT c FROM unnest(_snowflake.key_uses(others, ARRAY(
            SELECT _snowflake.routines_near(ARRAY(SELECT c.rel::oid FROM unnest(columns) c), '{}')))) u
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.target, u.attnum)
        JOIN unnest(columns) c ON (c.rel, c.col) = (a.attrelid, a.attname) WHERE u.kind = 'reference');
END
$$;

-- The likely references, each with its verdict.
CREATE FUNCTION _snowflake.judged_references(
    m _snowflake.migration, uses _snowflake.key_use[], ignored _snowflake.table_column[])
RETURNS _snowflake.likely_reference[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    likely _snowflake.likely_reference[] := ARRAY(SELECT r FROM _snowflake.likely_references(m, uses, ignored) r);
    shared _snowflake.table_column[] := _snowflake.meeting_other_keys(m, (
        SELECT array_agg(ROW((r.suspect).rel, (r.suspect).col)::_snowflake.table_column) FROM unnest(likely) r
        WHERE r.is_in_code AND NOT r.is_proven AND (r.key).change = 'renumber' AND (r.suspect).type_value IS NULL));
    r _snowflake.likely_reference;
    judged _snowflake.likely_reference[] := '{}'::_snowflake.likely_reference[];
BEGIN
    FOREACH r IN ARRAY likely LOOP
        -- Code may join small numbers only where kind = 'post', and then the other rows hold other keys.
        IF ROW((r.suspect).rel, (r.suspect).col)::_snowflake.table_column = ANY (shared)
           OR r.is_in_code AND NOT r.is_proven AND (r.key).change = 'renumber' AND r.likelihood < 2
              AND (r.suspect).type_col IS NULL AND EXISTS (SELECT FROM _snowflake.kind_columns((r.suspect).rel))
        THEN
            r.is_disputed := true;
        END IF;
        r.verdict := _snowflake.verdict_on(r);
        IF r.verdict IS NOT NULL THEN
            judged := judged || r;
        END IF;
    END LOOP;
    RETURN judged;
END
$$;

-- The key with the references that follow it, and remembering those that are excluded.
CREATE FUNCTION _snowflake.with_references(
    k _snowflake.key, following _snowflake.reference[], excluded text[])
RETURNS _snowflake.key LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    k.unasked := k.unasked || ARRAY(SELECT ROW(r.rel, r.col)::_snowflake.table_column FROM unnest(following) r);
    k.also := k.also || following;
    k.ruled_out := ARRAY(SELECT DISTINCT unnest(k.ruled_out || excluded) ORDER BY 1);
    RETURN k;
END
$$;

CREATE FUNCTION _snowflake.is_excluded(r _snowflake.likely_reference, exclude _snowflake.table_column[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (ROW((r.suspect).rel, (r.suspect).col)::_snowflake.table_column = ANY (exclude)) IS TRUE
$$;

-- The verdicts that stand. A column that this call excludes has none. One that an earlier call did is mentioned, if
-- it is too narrow. And one whose values change needs no widening besides.
CREATE FUNCTION _snowflake.standing_verdicts(judged _snowflake.likely_reference[], exclude _snowflake.table_column[])
RETURNS _snowflake.likely_reference[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    remapped text[] := ARRAY(SELECT _snowflake.suspect_name(x) FROM unnest(judged) x
                             WHERE x.verdict = 'follow' AND (x.key).change <> 'widen');
    r _snowflake.likely_reference;
    standing _snowflake.likely_reference[] := '{}'::_snowflake.likely_reference[];
BEGIN
    FOREACH r IN ARRAY judged LOOP
        CONTINUE WHEN _snowflake.is_excluded(r, exclude)
                   OR (r.key).change = 'widen' AND _snowflake.suspect_name(r) = ANY (remapped);
        IF _snowflake.suspect_name(r) = ANY ((r.key).ruled_out) THEN
            CONTINUE WHEN NOT (r.suspect).is_narrow;
            r.verdict := 'mention';
        END IF;
        standing := standing || r;
    END LOOP;
    RETURN standing;
END
$$;

CREATE FUNCTION _snowflake.keys_with_references(
    job _snowflake.job, judged _snowflake.likely_reference[], standing _snowflake.likely_reference[])
RETURNS _snowflake.key[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    SELECT array_agg(_snowflake.with_references(k, following, excluded) ORDER BY k.number)
    FROM unnest(job.keys) k
    LEFT JOIN (SELECT (r.key).number, array_agg(DISTINCT _snowflake.reference_of(r)) FROM unnest(standing) r
               WHERE r.verdict = 'follow' GROUP BY 1) f(number, following) USING (number)
    LEFT JOIN (SELECT (r.key).number, array_agg(_snowflake.suspect_name(r)) FROM unnest(judged) r
               WHERE _snowflake.is_excluded(r, job.exclude) GROUP BY 1) x(number, excluded) USING (number)
$$;

-- A column that a constraint or "also" ties to the key cannot be left behind. The other rows of one that
-- is named with "when" can.
CREATE FUNCTION _snowflake.check_exclusions(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.bad_option(
        format('%s is in "exclude", but must change with %s', _snowflake.column_name(f.rel, f.col),
               _snowflake.column_name(k.tbl, k.col)),
        format('A foreign key, inheritance or "also" ties it to that key. Undo that first, or exclude %s.', k.tbl))
    FROM unnest((m.job).exclude) x JOIN unnest(m.family) f ON (f.rel, f.col) = (x.rel, x.col)
    JOIN unnest((m.job).keys) k ON k.number = f.key_number WHERE f.changes AND f.when_value IS NULL
$$;

-- Each column outside the family that code ties to a key, with that key.
CREATE FUNCTION _snowflake.used_columns(uses _snowflake.key_use[]) RETURNS text[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT DISTINCT concat_ws(' ', u.target, u.attnum, source)
                 FROM unnest(uses) u, unnest(u.sources) source WHERE u.kind = 'reference')
$$;

-- Gives the keys the columns that the call did not name: those that date their rows, and their references. Code can
-- tie another column to one that has just followed, so it goes round until that brings none. `ignored` are a method's
-- own columns.
CREATE FUNCTION _snowflake.follow_references(job _snowflake.job, ignored _snowflake.table_column[] DEFAULT '{}')
RETURNS _snowflake.job LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    m _snowflake.migration;
    uses _snowflake.key_use[];
    seen text[];
    judged _snowflake.likely_reference[];
    standing _snowflake.likely_reference[];
    following _snowflake.likely_reference[] := '{}'::_snowflake.likely_reference[];
BEGIN
    IF cardinality(job.keys) = 0 THEN
        RETURN job;
    END IF;
    job := _snowflake.with_creation_columns(job);
    PERFORM set_config('lock_timeout', CASE job.method WHEN 'one-call' THEN job.lock_timeout ELSE '2s' END, true);
    LOOP
        m := _snowflake.discover(
            _snowflake.without_keys(job, ARRAY(SELECT k.number FROM unnest(job.keys) k WHERE k.kind IS NULL)), false);
        PERFORM _snowflake.check_exclusions(m);
        uses := _snowflake.key_uses(m, _snowflake.routines_of(m));
        EXIT WHEN _snowflake.used_columns(uses) <@ seen;
        seen := seen || _snowflake.used_columns(uses);
        judged := _snowflake.judged_references(m, uses, ignored);
        standing := _snowflake.standing_verdicts(judged, job.exclude);
        job.keys := _snowflake.keys_with_references(job, judged, standing);
        EXIT WHEN NOT EXISTS (SELECT FROM unnest(standing) r WHERE r.verdict = 'follow');
        following := following || ARRAY(SELECT r FROM unnest(standing) r WHERE r.verdict = 'follow');
    END LOOP;
    job.findings := ARRAY(SELECT f FROM unnest(job.findings) f  -- a key that refers to another is not left
                          WHERE f.object NOT IN (SELECT _snowflake.column_name(x.rel, x.col) FROM unnest(m.family) x))
                    || _snowflake.reference_findings(standing) || _snowflake.following_warnings(following)
                    || _snowflake.narrow_field_findings(following, job.activate);
    RETURN job;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
    RETURN NULL;
END
$$;

-- A blocker in a column that followed unasked can also be mended by leaving the column out.
CREATE FUNCTION _snowflake.with_exclusions_offered(findings _snowflake.finding[], job _snowflake.job)
RETURNS _snowflake.finding[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(f.severity, f.code, f.object, f.detail || CASE WHEN f.severity = 'blocker' AND f.object IN (
                       SELECT _snowflake.column_name(c.rel, c.col) FROM unnest(job.keys) k, unnest(k.unasked) c
                       WHERE (c.rel, c.col) IS DISTINCT FROM (k.tbl, k.time_from))
                   THEN format('. It has no foreign key; if it is no reference, pass exclude => ARRAY[%L]', f.object)
                   ELSE '' END, f.sql, f.key_numbers)::_snowflake.finding
        FROM unnest(findings) f)
$$;
