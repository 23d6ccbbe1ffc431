-- What archive/writing.py would store of many runs. Each namespace has 5 sagas of its own, and the oldest fifth of the
-- runs are of the saga `retired`. One in 13 is COMPENSATED, and one in 1009 FAILED. Each customer has 10 runs.
-- Their tiers are gold, silver and free, but for one in 997, which is trial.
set work_mem = '256MB';
set maintenance_work_mem = '256MB';
set jit = off;
set timezone = 'UTC';

create function pg_temp.hashed(parts text) returns bigint language sql stable as $$
    select ('x' || left(encode(sha256(convert_to('[' || parts || ']', 'UTF8')), 'hex'), 16))::bit(64)::bigint
$$;

with given as materialized (
    select
        'run-' || n as name,
        namespaces[1 + n % cardinality(namespaces)] as namespace,
        case when n < :count / 5 then 'retired' else 'saga-' || n % (5 * cardinality(namespaces)) end as saga,
        case when n % 1009 = 0 then 'FAILED' when n % 13 = 0 then 'COMPENSATED' else 'COMPLETED' end as phase,
        md5(n::text) as trace,
        :'first'::timestamptz + n * interval '1 second' as created,
        'c-' || n / 10 as customer,
        case when n % 997 = 0 then 'trial' else (array['gold', 'silver', 'free'])[1 + n % 3] end as tier
    from generate_series(0, :count - 1) as n, (select :'namespaces'::text[] as namespaces) as chosen
), written as materialized (
    select *, format(
        :'model', name, namespace, saga, phase, trace::uuid, trace, to_char(created, 'YYYY-MM-DD"T"HH24:MI:SS"Z"'),
        customer, tier
    ) as text from given
)
insert into saga_runs
select
    trace::uuid, namespace, name, saga, phase, created, created, 1,
    pg_temp.hashed(format('"group","%s","%s","%s",false,["customer","env","tier","trace-id"]', namespace, saga, phase)),
    array[
        0,
        pg_temp.hashed('"label","env","prod"'),
        pg_temp.hashed(format('"key","%s"', name)),
        pg_temp.hashed(format('"saga ID","%s:%s"', saga, name)),
        pg_temp.hashed(format('"label","trace-id","%s"', trace)),
        pg_temp.hashed(format('"label","customer","%s"', customer)),
        pg_temp.hashed(format('"label","tier","%s"', tier))
    ],
    text, text
from written;

insert into saga_groups
select distinct group_id, namespace, saga, phase, false, '{customer,env,tier,trace-id}'::text[] from saga_runs;
insert into saga_label_values
select group_id, label, term from (
    select *, row_number() over (partition by group_id, label) as number from (
        select distinct group_id, label, terms[place] as term
        from saga_runs, (values ('env', 2), ('trace-id', 5), ('customer', 6), ('tier', 7)) as labels (label, place)
    ) as each_value
) as numbered where number <= 9;

-- An index is made much faster than it is added to.
alter table saga_terms drop constraint saga_terms_pkey;
insert into saga_terms select unnest(terms), group_id, created, uid from saga_runs;
alter table saga_terms add primary key (term, group_id, created, uid);
vacuum analyze;
