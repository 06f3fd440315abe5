-- The code of every blocker and warning. A code keeps its meaning between releases, and
-- docs/migration-findings.md explains each.

-- kind is 'blocker', 'warning', or 'acceptable' for a blocker that only predicts a failing application.
-- A blocker is only a warning where this call does not bring the harm about, or that cannot be known.
-- Warnings are shown in order of place, which puts first those that are likeliest to need a change.
CREATE FUNCTION _snowflake.finding_codes() RETURNS TABLE (code text, kind text, place int)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(codes::text[]), kind, place FROM (VALUES
        ('acceptable', 0, '{check_fails, write_overflows, cast_overflows, trigger_assigns_key, trigger_fails,
                            unsafe_use, key_constant, embedded_key, own_default, narrow_model, no_partition,
                            publication, condition_unmet, shadow_in_use, worker_keys}'),
        -- The key, its columns, their rows, its dependants, privileges, undo and the online methods.
        ('blocker', 0, '{no_key, key_type, not_a_widening, inherited_key, key_is_reference, other_layout, layout,
                         generator, sequence_in_use, no_time_zone, old_column_exists, under_way, not_widened,
                         lock_table, partman, distributed, hypertable}'),
        ('blocker', 0, '{likely_reference, reference_type, reference_default, polymorphic_reference,
                         inherited_reference, shared_column, condition_splits, partition_key, generated_column,
                         several_parents, foreign_table, typed_table, partition_identity, domain_rules,
                         stored_row_type}'),
        ('blocker', 0, '{keys_ahead, repeated_keys, bad_time, not_a_bigint, orphans, uncovered_rows,
                         condition_outdated, old_or_new}'),
        ('blocker', 0, '{dependant_breaks, operator_class, invalid_index, temporary_view, view_cycle,
                         unsupported_dependant}'),
        ('blocker', 0, '{other_owner, other_grantor, schema_privilege, extension_member}'),
        ('blocker', 0, '{no_old_key, old_column_in_use, new_rows}'),
        ('blocker', 0, '{cannot_copy, shadow_several_keys, shadow_late_reference, shadow_name, shadow_owner,
                         shadow_index_literal, shadow_privilege, shadow_replica_rule, shadow_replica_identity,
                         shadow_out_of_step}'),
        ('warning', 0, '{skipped, nothing_to_do, no_record, negative_keys, shadow_cached_plans, shadow_subscribers,
                         shadow_row_function, hidden_replica_lag}'),
        ('warning', 1, '{restart_clients, reference_follows, orphans_kept, publishes_records, subscription}'),
        ('warning', 2, '{check_limits_key, unread_code, client_statements}'),
        ('warning', 3, '{sequence_dropped, old_keys_undated, no_time_source, identity_dropped, renumbering_worker,
                         view_refreshed, domain_dropped, constraint_renamed}')
    ) groups(kind, place, codes)
$$;

CREATE FUNCTION _snowflake.acceptable_codes() RETURNS text[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c.code FROM _snowflake.finding_codes() c WHERE c.kind = 'acceptable' ORDER BY 1)
$$;
