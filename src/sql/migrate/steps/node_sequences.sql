-- The sequences of a Citus table's key. Each node has its own copy. On a worker a bigint sequence gives only the
-- 2^48 keys that start at its group ID times 2^48, and a narrower one gives none.

CREATE FUNCTION _snowflake.keys_of_a_node() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN 281474976710656;

-- The last key that this node's sequence has given, or the one before its first. NULL if the asker has it locked,
-- which it has only after a change that left no key to give.
CREATE FUNCTION _snowflake.own_position(tbl text, col name, seq text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
BEGIN
    RETURN (SELECT coalesce(pg_sequence_last_value(q.seqrelid), q.seqmin - 1) FROM pg_sequence q
            WHERE q.seqrelid = to_regclass(coalesce(seq, pg_get_serial_sequence(tbl, col))));
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RETURN NULL;
END
$$;

-- Those positions by group ID, for a migration's record. An identity's sequence may have another name there.
CREATE FUNCTION _snowflake.node_positions(tbl regclass, col name, seq regclass, is_identity boolean) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT _snowflake.is_on_citus(tbl)
       OR (SELECT q.seqtypid <> 'int8'::regtype OR NOT has_sequence_privilege(seq, 'SELECT, USAGE')
           FROM pg_sequence q WHERE q.seqrelid = seq)
    THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT jsonb_object_agg(
                       n.node_group, nullif(_snowflake.required_answer(n.node, n.has_answered, n.answer), '')::bigint)
            FROM _snowflake.ask_nodes(format('SELECT _snowflake.own_position(%L, %L, %L)',
                                             tbl, col, CASE WHEN NOT is_identity THEN seq END)) n);
END
$$;

-- Has Citus count a sequence as being on all nodes, as it would at the table's next change. It would then also try to
-- create it there, through a connection that waits for ours.
CREATE FUNCTION _snowflake.mark_distributed(seq regclass) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pg_dist_object (classid, objid, objsubid)
    SELECT 'pg_class'::regclass, q.seqrelid, 0 FROM pg_sequence q
    WHERE q.seqrelid = seq AND EXISTS (
        SELECT FROM pg_dist_partition p, pg_depend d
        LEFT JOIN pg_attrdef a ON (a.tableoid, a.oid) = (d.classid, d.objid)
        WHERE (d.refclassid, d.refobjid, a.adrelid) = ('pg_class'::regclass, seq, p.logicalrelid)
           OR (d.classid, d.objid, d.refobjid, d.deptype) = ('pg_class'::regclass, seq, p.logicalrelid, 'a'))
    ON CONFLICT DO NOTHING
$$;

-- Runs on each node once a column has the coordinator's default and sequences, and makes them a worker's.
-- `passed` has, by group ID, a key that is not to be given again.
CREATE FUNCTION _snowflake.fit_sequences(tbl regclass, col name, passed jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    node_group int := _snowflake.node_group();
    first_key bigint := node_group * _snowflake.keys_of_a_node() + 1;
    last_given bigint := (passed->>node_group::text)::bigint;
    expression text := _snowflake.column_default(tbl, col);
    s record;
BEGIN
    FOR s IN SELECT * FROM _snowflake.key_sequences(tbl, col) k JOIN pg_sequence q ON q.seqrelid = k.seq LOOP
        PERFORM _snowflake.mark_distributed(s.seq);
        CONTINUE WHEN node_group = 0;
        IF s.seqtypid <> 'int8'::regtype THEN
            expression := regexp_replace(expression, '^nextval', 'worker_nextval');
            PERFORM setval(s.seq, s.seqmax) WHERE _snowflake.owns(s.seq);
            CONTINUE;
        END IF;
        expression := regexp_replace(expression, '^worker_nextval', 'nextval');
        IF s.seqmin <> first_key THEN
            EXECUTE format('ALTER SEQUENCE %1$s MINVALUE %2$s MAXVALUE %3$s START %2$s RESTART', s.seq, first_key,
                           first_key + _snowflake.keys_of_a_node());
        END IF;
        IF last_given >= coalesce(pg_sequence_last_value(s.seq), first_key) THEN
            PERFORM setval(s.seq, last_given);
        END IF;
    END LOOP;
    IF expression <> _snowflake.column_default(tbl, col) THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s', tbl, col, expression);
    END IF;
END
$$;

-- Runs on each node before a sequence is narrowed, which a worker's range would not allow.
CREATE FUNCTION _snowflake.drop_node_range(seq regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.node_group() <> 0 THEN
        EXECUTE format('ALTER SEQUENCE %s MINVALUE 1 NO MAXVALUE START 1 RESTART', seq);
    END IF;
END
$$;

-- No row for a table that is not Citus's.
CREATE FUNCTION _snowflake.fit_sequences_step(tbl regclass, col name, passed jsonb DEFAULT '{}')
RETURNS SETOF _snowflake.step LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'sequence', _snowflake.column_name(tbl, col), 'give its sequence each node''s range',
        ARRAY[format('SELECT _snowflake.fit_sequences(%L, %L, %L)', tbl, col, passed)], _snowflake.owner_of(tbl),
        as_owner => true, stage => 'nodes')
    WHERE _snowflake.is_on_citus(tbl)
$$;

CREATE FUNCTION _snowflake.disown_sequence(seq regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_disown_sequence' LANGUAGE c STRICT;

-- Citus refuses this statement for one of its tables.
CREATE FUNCTION _snowflake.disown_sql(seq regclass, tbl regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(CASE WHEN _snowflake.is_on_citus(tbl) THEN 'SELECT _snowflake.disown_sequence(%L)'
                       ELSE 'ALTER SEQUENCE %s OWNED BY NONE' END, seq)
$$;

-- Makes a column the identity that it is now, with its sequence where it stands.
CREATE FUNCTION _snowflake.identity_sql(rel regclass, col name, seq regclass) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[
        format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', rel, col,
               CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, seq,
               _snowflake.sequence_options_sql(jsonb_populate_record(
                   NULL::_snowflake.recorded_sequence,
                   jsonb_build_object('type', q.seqtypid::regtype, 'increment', q.seqincrement, 'min', q.seqmin,
                                      'max', q.seqmax, 'start', q.seqstart, 'cache', q.seqcache,
                                      'cycle', q.seqcycle)))),
        format('SELECT pg_catalog.setval(%L, %L, %L)', seq, place.last_value, place.is_called),
        format('COMMENT ON SEQUENCE %s IS %L', seq, obj_description(seq, 'pg_class')),
        format('SELECT _snowflake.set_sequence_grants(%L, %L)', seq, _snowflake.sequence_grants(seq))]
    FROM pg_attribute a, pg_sequence q, _snowflake.sequence_position(seq) place
    WHERE (a.attrelid, a.attname, q.seqrelid) = (rel, col, seq)
$$;

-- Citus changes no column's type while it is an identity, owns a sequence or has one in its default. So those ties are
-- cut first, and made again last.
CREATE FUNCTION _snowflake.sequence_tie_steps(changes _snowflake.column_change[], makes_again boolean)
RETURNS SETOF _snowflake.step LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c _snowflake.column_change;
    identity regclass;
    name text;
    expression text;
BEGIN
    FOR c IN SELECT * FROM unnest(changes) x WHERE x.is_root AND _snowflake.is_on_citus(x.rel) LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM _snowflake.key_sequences(c.rel, c.col));
        name := _snowflake.column_name(c.rel, c.col);
        expression := _snowflake.column_default(c.rel, c.col);
        identity := (SELECT s.seq FROM _snowflake.key_sequences(c.rel, c.col) s WHERE s.is_identity LIMIT 1);
        RETURN QUERY SELECT * FROM _snowflake.step_of(
            'sequence', name,
            CASE WHEN makes_again THEN 'tie it to its sequence again' ELSE 'part it from its sequence' END,
            CASE WHEN identity IS NOT NULL AND makes_again THEN _snowflake.identity_sql(c.rel, c.col, identity)
                 ELSE ARRAY[format('ALTER TABLE %s ALTER COLUMN %I %s', c.rel, c.col, CASE
                     WHEN identity IS NOT NULL THEN 'DROP IDENTITY'
                     WHEN makes_again AND expression IS NOT NULL THEN 'SET DEFAULT ' || expression
                     ELSE 'DROP DEFAULT' END)] END
            || ARRAY(SELECT CASE WHEN makes_again THEN format('ALTER SEQUENCE %s OWNED BY %s', s.seq, name)
                                 ELSE _snowflake.disown_sql(s.seq, c.rel) END
                     FROM _snowflake.key_sequences(c.rel, c.col) s WHERE s.is_owned_by_key AND NOT s.is_identity),
            _snowflake.owner_of(c.rel), stage => 'nodes');
        IF makes_again AND num_nonnulls(expression, identity) > 0 THEN  -- undo has no default yet, and fits it later
            RETURN QUERY SELECT * FROM _snowflake.fit_sequences_step(c.rel, c.col);
        END IF;
    END LOOP;
END
$$;
