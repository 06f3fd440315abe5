-- Decides whether a job may go ahead, and with which of its keys.

-- The keys for which an earlier call has done all that this one asks, and what to say of each.
CREATE FUNCTION _snowflake.finished_keys(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'nothing_to_do', _snowflake.column_name(k.tbl, k.col),
           concat('it is already ', CASE WHEN k.generates THEN 'migrated' ELSE 'widened' END, '; nothing to do',
                  CASE WHEN k.generates AND k.time_from IS NOT NULL AND NOT k.was_renumbered
                       THEN '. time_from is not applied, because the old keys were kept and IDs have been generated '
                            'since; to renumber every row all the same, first drop the column''s default' END),
           NULL, ARRAY[k.number]
    FROM unnest(job.keys) k
    WHERE k.number NOT IN (SELECT f.key_number FROM unnest(family) f WHERE f.changes OR f.is_late)
      AND NOT (k.was_renumbered AND EXISTS (SELECT FROM unnest(k.also) r WHERE r.is_new))  -- undo needs it recorded
      AND CASE WHEN k.generates THEN _snowflake.layout_of(k.tbl, k.col)::text = k.layout::text
               WHEN NOT job.activate AND NOT EXISTS (SELECT FROM unnest(k.also) r WHERE r.is_new) THEN (
                   SELECT r->>'phase' = 'widened' AND r->'options'->>'layout' = k.layout::text
                   FROM _snowflake.record_of(k.tbl, k.col) r) END
$$;

CREATE FUNCTION _snowflake.keys_of(findings _snowflake.finding[]) RETURNS int[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT DISTINCT unnest(f.key_numbers) FROM unnest(findings) f)
$$;

-- Takes out the keys of finished_keys(), which have no changes and so no dependants.
CREATE FUNCTION _snowflake.without_finished(m _snowflake.migration, finished _snowflake.finding[])
RETURNS _snowflake.migration LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers int[] := _snowflake.keys_of(finished);
BEGIN
    m.job := _snowflake.without_keys(m.job, numbers);
    m.family := ARRAY(SELECT f FROM unnest(m.family) f WHERE f.key_number NOT IN (SELECT unnest(numbers)));
    RETURN m;
END
$$;

-- The migration without its keys of no known kind, of which nothing more can be said.
CREATE FUNCTION _snowflake.known_part(m _snowflake.migration) RETURNS _snowflake.migration
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN count(*) = 0 THEN m
                ELSE _snowflake.discover(_snowflake.without_keys(m.job, array_agg(k.number))) END
    FROM unnest((m.job).keys) k WHERE k.kind IS NULL
$$;

-- The findings that need no reading of rows. `in_code` are those of use_findings().
CREATE FUNCTION _snowflake.catalog_findings(
    m _snowflake.migration, known _snowflake.migration, in_code _snowflake.finding[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waiting _snowflake.job := _snowflake.without_keys(
        known.job, ARRAY(SELECT k.number FROM unnest((m.job).keys) k WHERE k.generates));
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.family_findings(m);
    RETURN QUERY SELECT * FROM _snowflake.partition_identity_blockers(m);
    IF (m.job).activate THEN
        RETURN QUERY SELECT * FROM _snowflake.activation_blockers(waiting);
        RETURN QUERY SELECT * FROM _snowflake.expectation_blockers(waiting);
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.dependant_blockers(known);
    RETURN QUERY SELECT * FROM unnest(in_code);
    RETURN QUERY SELECT * FROM _snowflake.check_findings(known);
    RETURN QUERY SELECT * FROM _snowflake.partition_findings(known);
    RETURN QUERY SELECT * FROM _snowflake.replication_findings(known);
END
$$;

-- The checks that only warn, and so wait until it is settled which keys are migrated.
CREATE FUNCTION _snowflake.warnings(m _snowflake.migration)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.sequence_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.key_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.creation_column_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.worker_warnings(m.job);
    RETURN QUERY SELECT * FROM _snowflake.loss_warnings(m);
END
$$;

CREATE FUNCTION _snowflake.skipped_key_warnings(job _snowflake.job, blockers _snowflake.finding[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'skipped', coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text),
           'it is left as it is, because of '
           || string_agg(format('%s (%s): %s', b.object, b.code, b.detail), E'\nand ' ORDER BY b.ordinality),
           NULL, ARRAY[k.number]
    FROM unnest(blockers) WITH ORDINALITY b, unnest(b.key_numbers) blocked
    JOIN unnest(job.keys) k ON k.number = blocked GROUP BY k.number, k.tbl, k.col ORDER BY k.number
$$;

-- Gives the migration of the keys that are left to do, and all findings. `method_findings` are a
-- method's own. Leaving a blocked key out can block another, as in a view that compares the two, so
-- skip_blocked goes round until none is; each round has fewer keys.
CREATE FUNCTION _snowflake.assess(
    INOUT m _snowflake.migration, method_findings _snowflake.finding[], OUT findings _snowflake.finding[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    left_out _snowflake.finding[] := ARRAY(SELECT f FROM _snowflake.finished_keys(m.job, m.family) f);
    given _snowflake.finding[] := (m.job).findings || method_findings;
    unrecorded _snowflake.finding[];
    known _snowflake.migration;
    in_code _snowflake.finding[];
    blockers _snowflake.finding[];
BEGIN
    PERFORM set_config('lock_timeout', (m.job).lock_timeout, true);
    unrecorded := ARRAY(SELECT f FROM _snowflake.unrecorded_key_warnings(m.job, m.family) f);
    m := _snowflake.without_finished(m, left_out);
    left_out := left_out || ARRAY(SELECT f FROM unnest((m.job).findings) f
                                  WHERE f.severity = 'warning' AND f.key_numbers <@ _snowflake.keys_of(left_out));
    LOOP
        known := _snowflake.known_part(m);
        in_code := ARRAY(SELECT f FROM _snowflake.use_findings(
            known, _snowflake.key_uses(known, _snowflake.routines_of(known))) f);
        findings := ARRAY(SELECT f FROM _snowflake.catalog_findings(m, known, in_code) f);
        findings := _snowflake.with_accepted(findings || ARRAY(
            SELECT f FROM _snowflake.row_findings(m, _snowflake.keys_of(ARRAY(
                SELECT b FROM unnest(findings) b
                WHERE b.code IN ('no_key', 'key_type', 'reference_type', 'distributed')))) f
            UNION ALL
            SELECT f FROM unnest(given) f
            WHERE f.code = 'skipped'
               OR EXISTS (SELECT FROM unnest((m.job).keys) k WHERE (k.number = ANY (f.key_numbers)) IS NOT FALSE)),
            (m.job).accept);
        findings := _snowflake.with_exclusions_offered(findings, m.job);
        blockers := ARRAY(SELECT f FROM unnest(findings) f WHERE f.severity = 'blocker');
        EXIT WHEN NOT (m.job).skip_blocked OR cardinality(blockers) = 0
               OR EXISTS (SELECT FROM unnest(blockers) b WHERE coalesce(cardinality(b.key_numbers), 0) = 0);
        left_out := left_out || ARRAY(SELECT f FROM _snowflake.skipped_key_warnings(m.job, blockers) f);
        m := _snowflake.discover(_snowflake.without_keys(m.job, _snowflake.keys_of(blockers)));
    END LOOP;
    findings := left_out || unrecorded || findings || ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f);
    IF cardinality((m.job).keys) > 0 AND NOT EXISTS (SELECT FROM unnest((m.job).keys) k WHERE k.kind IS NULL) THEN
        findings := findings || ARRAY(SELECT f FROM _snowflake.warnings(m) f);
    END IF;
    findings := _snowflake.in_order(findings);
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;

-- What every migrating call does before it changes anything: fails if it is blocked, prints the
-- warnings, and returns the migration, which has no keys if nothing is left to do.
CREATE FUNCTION _snowflake.review(m _snowflake.migration, method_findings _snowflake.finding[] DEFAULT NULL)
RETURNS _snowflake.migration
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    assessed record;
    finished _snowflake.finding[];
    unknown text := (SELECT string_agg(quote_literal(code), ', ') FROM unnest((m.job).accept) code
                     WHERE code NOT IN (SELECT c.code FROM _snowflake.finding_codes() c));
BEGIN
    IF unknown IS NOT NULL THEN
        RAISE NOTICE '"accept" has %, which no blocker has as its code', unknown;
    END IF;
    SELECT * INTO assessed FROM _snowflake.assess(m, method_findings);
    PERFORM _snowflake.refuse((assessed.m).job, assessed.findings);
    finished := ARRAY(SELECT f FROM unnest(assessed.findings) f WHERE f.code = 'nothing_to_do');
    IF cardinality(finished) = 1 THEN
        RAISE NOTICE '%: %', finished[1].object, finished[1].detail;
    ELSIF cardinality(finished) > 1 THEN
        RAISE NOTICE '% keys are already migrated; nothing to do for them', cardinality(finished);
    ELSIF cardinality((m.job).keys) = 0 THEN
        RAISE NOTICE 'there is no key to migrate; nothing to do' USING HINT = 'snowflake_survey() lists the keys.';
    END IF;
    PERFORM _snowflake.announce_creation_columns((assessed.m).job);
    PERFORM _snowflake.print_warnings(ARRAY(SELECT f FROM unnest(assessed.findings) f
                                            WHERE f.code NOT IN ('nothing_to_do', 'client_statements')));
    RETURN assessed.m;
END
$$;
