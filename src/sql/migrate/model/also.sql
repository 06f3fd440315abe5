-- Reads the entries of "also": TABLE.COLUMN [-> PARENT] [when COLUMN = VALUE].

CREATE FUNCTION _snowflake.bad_option(message text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = message, HINT = hint;
END
$$;

-- The table that [schema.]table names, or NULL.
CREATE FUNCTION _snowflake.find_table(parts text[], schemas name[]) RETURNS regclass
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN c.relkind IN ('r', 'p', 'f') THEN c.oid END
            FROM unnest(CASE cardinality(parts) WHEN 1 THEN schemas WHEN 2 THEN ARRAY[parts[1]::name] END)
                     WITH ORDINALITY path(nspname, place)
            JOIN pg_namespace n USING (nspname)
            JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = parts[cardinality(parts)]::name
            ORDER BY path.place LIMIT 1);
END
$$;

CREATE TYPE _snowflake.also_entry AS (
    entry text, rel regclass, col name, parent regclass, when_col name, when_value text);

-- A value is in single quotes, or is the rest of the entry. A bare * stands for every row.
CREATE FUNCTION _snowflake.condition_value(entry text, written text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT starts_with(written, '''') THEN
        RETURN nullif(written, '*');
    ELSIF written !~ '^''([^'']|'''')*''$' THEN
        PERFORM _snowflake.bad_option(format('the value in %L is not one quoted text', entry),
                              'Double each quote inside it. An entry takes one value; repeat the entry for another.');
    END IF;
    RETURN replace(substr(written, 2, length(written) - 2), '''''', '''');
END
$$;

CREATE FUNCTION _snowflake.read_also_entry(entry text, schemas name[]) RETURNS _snowflake.also_entry
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    word text := '(?:"(?:[^"]|"")+"|[^[:space:]."=>-]+)';
    dotted text := format('%1$s(?:[[:space:]]*[.][[:space:]]*%1$s)*', word);
    written text[] := regexp_match(entry COLLATE "C", replace(
        format('^ *(%1$s)(?: *-> *(%1$s))?(?: +when +(%2$s) *= *(.*[^[:space:]]))? *$', dotted, word),
        ' ', '[[:space:]]'), 'i');
    parts text[] := parse_ident(written[1]);
    result _snowflake.also_entry;
BEGIN
    result.entry := entry;
    result.rel := _snowflake.find_table(parts[:cardinality(parts) - 1], schemas);
    result.col := parts[cardinality(parts)];
    IF _snowflake.base_type(result.rel, result.col) IS NULL THEN
        PERFORM _snowflake.bad_option(
            format('%L in "also" does not name a column of a table', entry),
            'Write each as table.column [-> parent] [when column = ''value''], with double quotes where SQL '
            'needs them.');
    END IF;
    result.parent := _snowflake.find_table(parse_ident(written[2]), schemas);
    IF written[2] IS NOT NULL AND result.parent IS NULL THEN
        PERFORM _snowflake.bad_option(format('the parent in %L is not a table', entry),
                              'After ->, name the table that has the key.');
    END IF;
    result.when_col := (parse_ident(written[3]))[1];
    IF written[3] IS NOT NULL AND _snowflake.base_type(result.rel, result.when_col) IS NULL THEN
        PERFORM _snowflake.bad_option(format('table %s has no column "%s"', result.rel, result.when_col),
                              format('In %L, "when" must name a column of the referring table.', entry));
    END IF;
    result.when_value := _snowflake.condition_value(entry, written[4]);
    RETURN result;
END
$$;

-- Whether a column holds the key's text rather than the key. Text that refers to a key of type text
-- is the key itself. So is a UUID's text in an entry of the plain form, as it was in release 0.1.0.
CREATE FUNCTION _snowflake.holds_text(named _snowflake.also_entry, key_class text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype := _snowflake.base_type(named.rel, named.col);
    is_array boolean := _snowflake.element_type(type) <> type;
BEGIN
    RETURN (_snowflake.type_class(_snowflake.element_type(type)) = 'text'
            AND (named.when_col IS NOT NULL OR key_class IN ('integer', 'numeric')
                 OR key_class = 'uuid' AND (named.parent IS NOT NULL OR is_array))) IS TRUE;
END
$$;

-- A key's references: those that earlier migrations covered, and those named now. A column that
-- has been remapped whole has nothing left for a condition to pick. A condition that is named again
-- for a renumbering counts as new, which tells the checks that it still holds.
CREATE FUNCTION _snowflake.references_of(
    k _snowflake.key, recorded _snowflake.reference[], named _snowflake.also_entry[], key_class text)
RETURNS _snowflake.reference[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.most_specific(recorded || ARRAY(
        SELECT DISTINCT ROW(n.rel, n.col, n.when_col, n.when_value, _snowflake.holds_text(n, key_class),
                            true)::_snowflake.reference
        FROM unnest(named) n
        WHERE n.when_value IS NOT NULL AND k.change = 'renumber'
           OR NOT EXISTS (SELECT FROM unnest(recorded) r
                          WHERE (r.rel, r.col) = (n.rel, n.col)
                            AND (r.when_value IS NULL AND k.was_renumbered
                                 OR (r.when_col, r.when_value) IS NOT DISTINCT FROM (n.when_col, n.when_value)))
        ORDER BY 1));
END
$$;

-- A reference as an entry of "also".
CREATE FUNCTION _snowflake.also_text(r _snowflake.reference, parent regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT concat(_snowflake.column_name(r.rel, r.col), ' -> ', parent, ' when ' || quote_ident(r.when_col) || ' = '
                  || coalesce('''' || replace(r.when_value, '''', '''''') || '''', '*'))
$$;
