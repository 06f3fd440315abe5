-- The names of what this method adds. A migration that an earlier release started has them too, so they cannot change.

CREATE FUNCTION _snowflake.shadow_hash(content text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT RETURN left(encode(sha256(convert_to(
    content, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), 'hex'), 8);

-- stem, cut as far as is needed for suffix to fit in a name.
CREATE FUNCTION _snowflake.shadow_suffixed(stem text, suffix text) RETURNS name
LANGUAGE sql IMMUTABLE STRICT
RETURN (substr((suffix || stem)::name::text, length(suffix) + 1) || suffix)::name;

CREATE FUNCTION _snowflake.shadow_column(col name) RETURNS name
LANGUAGE sql IMMUTABLE STRICT RETURN _snowflake.shadow_suffixed(col, '_new');

CREATE FUNCTION _snowflake.shadow_twin_name(original text) RETURNS name
LANGUAGE sql STABLE STRICT
RETURN _snowflake.shadow_suffixed(original, '_snowflake_' || _snowflake.shadow_hash(original));

-- What the names of a migration's functions, tables and triggers have in common.
CREATE FUNCTION _snowflake.shadow_stem(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT '_snowflake_' || _snowflake.shadow_hash(concat(k.tbl, k.col, k.tbl::oid))
$$;

-- The qualified name of one of the migration's own functions or tables.
CREATE FUNCTION _snowflake.shadow_object(details jsonb, purpose text) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%I.%I', details->>'home', (details->>'prefix') || purpose)
$$;
