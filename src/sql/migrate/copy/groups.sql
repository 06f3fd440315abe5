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

-- Pairs of keys that must swap together. Each key reaches its sequences, and all that its stamp would cover; so no
-- swap locks or changes what another group's plan was made from. And where code stores one key in a column of
-- another, that column must be ready for the first one's new IDs.
CREATE FUNCTION _snowflake.tied_keys(m _snowflake.migration, numbers int[]) RETURNS TABLE (one int, other int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(k.number) OVER (PARTITION BY reached), k.number
    FROM (SELECT _snowflake.split_migration(m, numbers)) single(part), unnest(((part).job).keys) k,
         unnest(_snowflake.stamped_ids(_snowflake.stamped_objects(part))
                || ARRAY(SELECT s.seq::oid FROM _snowflake.key_sequences(k.tbl, k.col) s)) reached
    UNION
    SELECT u.sources[1], unnest(u.sources)
    FROM unnest(_snowflake.key_uses(m, _snowflake.routines_of(m))) u WHERE u.kind = 'other key'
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
