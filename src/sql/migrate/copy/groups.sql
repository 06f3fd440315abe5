-- Cuts a migration into groups of keys that have nothing in common, and so can be copied and swapped apart.

-- A migration for each label, in their order. `labels` has one for each key's number.
CREATE FUNCTION _snowflake.split_migration(m _snowflake.migration, labels int[]) RETURNS SETOF _snowflake.migration
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
DECLARE
    part _snowflake.migration;
    next record;
BEGIN
    part.job := m.job;
    part.job.findings := '{}';
    FOR next IN
        SELECT keys, family, changes, dependants
        FROM (SELECT labels[k.number], array_agg(k ORDER BY k.number) FROM unnest((m.job).keys) k GROUP BY 1)
             k(label, keys)
        LEFT JOIN (SELECT labels[(f).key_number], array_agg(f ORDER BY place)
                   FROM (SELECT unnest(m.family), generate_subscripts(m.family, 1)) members(f, place) GROUP BY 1)
             f(label, family) USING (label)
        LEFT JOIN (SELECT label, array_agg(c ORDER BY place)
                   FROM (SELECT unnest(m.changes), generate_subscripts(m.changes, 1)) columns(c, place),
                        LATERAL (SELECT DISTINCT labels[number] FROM unnest((c).key_numbers) number) own(label)
                   GROUP BY 1) c(label, changes) USING (label)
        LEFT JOIN (SELECT label, array_agg(d ORDER BY d.position)
                   FROM unnest(m.dependants) d,
                        LATERAL (SELECT DISTINCT labels[number] FROM unnest(d.key_numbers) number) own(label)
                   GROUP BY 1) d(label, dependants) USING (label)
        ORDER BY label
    LOOP
        part.job.keys := next.keys;
        part.family := coalesce(next.family, '{}');
        part.changes := coalesce(next.changes, '{}');
        part.dependants := coalesce(next.dependants, '{}');
        RETURN NEXT part;
    END LOOP;
END
$$;

-- Code can set two keys' values side by side, which an integer's widening does not disturb, but any other change
-- does. This pairs the keys that one routine or view may reach, going by the words in it and in all that it calls. The
-- arrays pair each key with the objects of its stamp, and `disturbing` has the keys with such a change.
CREATE FUNCTION _snowflake.keys_mixed_by_code(numbers int[], objects oid[], disturbing int[])
RETURNS TABLE (one int, other int) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE named AS MATERIALIZED (
        SELECT oid, _snowflake.word_of(relname) COLLATE "C" AS word FROM pg_class
        WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm')
        UNION ALL
        SELECT oid, _snowflake.word_of(proname) FROM _snowflake.users_routines()
    ), mention(name, word) AS MATERIALIZED (
        SELECT r.name COLLATE "C", unnest(r.words) COLLATE "C" FROM _snowflake.routine_words() r
        UNION
        SELECT view.word, used.word
        FROM pg_rewrite r JOIN named view ON view.oid = r.ev_class
        JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid) JOIN named used ON used.oid = d.refobjid
    ), own AS MATERIALIZED (
        SELECT * FROM unnest(numbers, objects) pair(number, oid)
    ), reach(word, number) AS (
        SELECT named.word, own.number FROM own JOIN named USING (oid)
        UNION
        SELECT mention.name, reach.number FROM reach JOIN mention USING (word)
    ), mixed AS (
        SELECT word, NULL::int AS caller, number FROM reach
        UNION  -- a trigger, say, hands its table's keys to its function
        SELECT reach.word, own.number, unnest(ARRAY[own.number, reach.number])
        FROM own JOIN pg_depend d ON (d.objid, d.refclassid) = (own.oid, 'pg_proc'::regclass)
        JOIN named ON named.oid = d.refobjid JOIN reach USING (word)
    )
    SELECT min(number), unnest(array_agg(number)) FROM mixed
    WHERE caller IS NOT NULL OR word IN (SELECT name FROM mention)
    GROUP BY word, caller HAVING array_agg(number) && disturbing
$$;

-- Pairs of keys that must swap together. Each key reaches its sequences, and all that its stamp would cover; so no
-- swap locks another group's tables, or changes their definitions. And where code stores one key in a column of
-- another, that column must be ready for the first one's new IDs.
CREATE FUNCTION _snowflake.tied_keys(m _snowflake.migration, numbers int[]) RETURNS TABLE (one int, other int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH own AS MATERIALIZED (
        SELECT k.number, reached, (k.change, k.kind) <> ('widen', 'integer') AS is_disturbing
        FROM (SELECT _snowflake.split_migration(m, numbers)) single(part), unnest(((part).job).keys) k,
             unnest(_snowflake.stamped_ids(_snowflake.stamped_objects(part))
                    || ARRAY(SELECT s.seq::oid FROM _snowflake.key_sequences(k.tbl, k.col) s)) reached)
    SELECT min(number) OVER (PARTITION BY reached), number FROM own
    UNION
    SELECT u.sources[1], unnest(u.sources)
    FROM unnest(_snowflake.key_uses(m, _snowflake.routines_of(m))) u WHERE u.kind = 'other key'
    UNION
    SELECT mixed.*
    FROM (SELECT array_agg(number), array_agg(reached), array_agg(DISTINCT number) FILTER (WHERE is_disturbing)
          FROM own HAVING bool_or(is_disturbing)) all_keys(numbers, objects, disturbing),
         _snowflake.keys_mixed_by_code(all_keys.numbers, objects, disturbing) mixed
$$;

-- The groups, in the order of their first keys. A migration with no key is one group.
CREATE FUNCTION _snowflake.key_groups(m _snowflake.migration) RETURNS _snowflake.migration[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    labels int[] := ARRAY(SELECT generate_series(1, max(k.number)) FROM unnest((m.job).keys) k);
    tie record;
BEGIN
    IF cardinality((m.job).keys) < 2 THEN
        RETURN ARRAY[m];
    END IF;
    FOR tie IN SELECT * FROM _snowflake.tied_keys(m, labels) t WHERE t.one <> t.other LOOP
        labels := array_replace(labels, greatest(labels[tie.one], labels[tie.other]),
                                least(labels[tie.one], labels[tie.other]));
    END LOOP;
    RETURN ARRAY(SELECT _snowflake.split_migration(m, labels));
END
$$;
