-- Where each member was in the operations that a silent rank waits in: `waiting` in it, `missing` from it, or `through`.
-- One that is silent elsewhere is missing, unless it has finished the operation. Any other is judged by its row of it.
WITH stuck AS (
    SELECT communicator, sequence, collective, coalesce(peer, -1) AS peer, CASE WHEN peer IS NOT NULL THEN rank END AS caller,
        max(start_ns) AS start_ns, min(noticed_ns) AS noticed_ns
    FROM silences WHERE is_in_collective AND sequence IS NOT NULL
    GROUP BY 1, 2, 3, 4, 5
),
asked AS (
    SELECT stuck.*, members.rank, start_ns + (noticed_ns - start_ns) * 5e-1 AS midway_ns
    FROM stuck JOIN members ON stuck.communicator = members.communicator
    WHERE peer = -1 OR member = peer OR members.rank = caller
),
silent AS (
    SELECT asked.communicator, asked.sequence, asked.collective, asked.peer, caller, asked.rank, asked.noticed_ns, midway_ns,
        max(CASE WHEN it.rank IS NULL THEN NULL
            WHEN is_in_collective AND it.communicator = asked.communicator AND it.sequence = asked.sequence
                AND (it.peer IS NULL) = (asked.peer = -1) THEN 'waiting'
            ELSE 'missing' END) AS place
    FROM asked LEFT JOIN silences it
        ON asked.rank = it.rank AND it.start_ns < midway_ns AND coalesce(back_ns, asked.noticed_ns) >= midway_ns
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
)
SELECT silent.communicator, silent.sequence, collective, caller, silent.rank, noticed_ns,
    CASE WHEN place = 'waiting' THEN place
        WHEN min(it.start_ns + duration_ns) < midway_ns AND silent.peer = -1 THEN 'through'
        WHEN place = 'missing' OR coalesce(max(it.start_ns), midway_ns) >= midway_ns OR silent.peer <> -1 THEN 'missing'
        ELSE 'waiting'
    END AS place
FROM silent LEFT JOIN collectives it ON silent.communicator = it.communicator AND silent.sequence = it.sequence
    AND silent.rank = it.rank AND it.peer IS NULL
GROUP BY silent.communicator, silent.sequence, collective, silent.peer, caller, silent.rank, noticed_ns, midway_ns, place
ORDER BY noticed_ns DESC, silent.communicator, silent.sequence, caller, silent.rank LIMIT 200000
