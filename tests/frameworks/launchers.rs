//! Ranks and the job's id under each launcher, with no flags.

use std::collections::BTreeSet;
use std::process::Command;

use gputap_tables::{Kernel, Process};

use super::slurm::Slurm;
use super::{NEWEST, OLDEST, Python, all_steps, results, step_numbers};
use crate::answers::{each, report};
use crate::support::{Outcome, Running, Scratch, eventually, free_port, nvidia, tally};

/// The job is one job of `count` ranks. Each has all the steps, and all the kernels of the process that says that it
/// is that rank, those from before it knew included.
#[track_caller]
fn assert_ranks(scratch: &Scratch, output: &str, count: i32) {
    let mut said = BTreeSet::new();
    for line in results(output) {
        let number = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key)?.parse::<i64>().ok()).unwrap();
        said.insert((number("rank="), number("pid=")));
    }
    assert!(said.iter().map(|&(rank, _)| rank).eq(0..count.into()), "{output}");
    let kernels = scratch.rows_with_origin::<Kernel>();
    let recorded: BTreeSet<_> = kernels.iter().map(|(origin, _)| (origin.rank.into(), origin.pid)).collect();
    assert_eq!(recorded, said);
    for rank in 0..count {
        assert_eq!(step_numbers(scratch, rank), all_steps(), "rank {rank}");
    }
    let processes = scratch.rows_with_origin::<Process>();
    assert_eq!(tally(processes.iter().map(|(origin, _)| origin.rank)).len(), count as usize);
    assert_eq!(tally(processes.iter().map(|(origin, _)| &origin.job)).len(), 1);
}

#[track_caller]
fn check_launch(python: &Python, line: &str, count: i32) -> Scratch {
    let scratch = Scratch::new();
    assert_ranks(&scratch, &python.run(&scratch, line).stdout, count);
    scratch
}

fn torchrun() -> String {
    format!("python -m torch.distributed.run --master_addr 127.0.0.1 --master_port {}", free_port())
}

/// Runs commands at the same time, and gives all their output.
fn together(commands: impl IntoIterator<Item = Command>) -> String {
    let jobs: Vec<Running> = commands.into_iter().map(|mut command| Running::start(&mut command)).collect();
    let mut all_output = String::new();
    for mut job in jobs {
        let (status, output) = job.finish();
        assert!(status.success(), "{output}");
        all_output += &output;
    }
    all_output
}

fn check_spawn(python: &Python) {
    let scratch = check_launch(python, "gputap run -- python distributed.py spawn 3 2", 3);
    assert_eq!(each(&report(&scratch, "")["late_ranks"], "rank"), serde_json::json!([2]));
}

#[test]
#[ignore = "needs PyTorch"]
fn three_spawned_ranks_are_three_and_the_late_one_is_named() {
    check_spawn(&NEWEST);
}

#[test]
#[ignore = "needs PyTorch"]
fn the_oldest_pytorch_spawns_three_ranks_too() {
    check_spawn(&OLDEST);
}

#[test]
#[ignore = "needs PyTorch"]
fn spawned_workers_that_form_no_group_have_spawns_numbers() {
    check_launch(&OLDEST, "gputap run -- python distributed.py spawn-alone 3", 3);
}

#[test]
#[ignore = "needs PyTorch"]
fn torchrun_with_fsdp2() {
    check_launch(&NEWEST, &format!("gputap run -- {} --nproc_per_node 2 distributed.py fsdp2", torchrun()), 2);
}

#[test]
#[ignore = "needs PyTorch"]
fn torchrun_with_zero_and_a_gputap_for_each_rank() {
    let line = format!("{} --nproc_per_node 2 --no_python gputap run -- python distributed.py zero", torchrun());
    check_launch(&OLDEST, &line, 2);
}

#[test]
#[ignore = "needs PyTorch"]
fn two_torchruns_with_a_gputap_each_are_one_job() {
    let scratch = Scratch::new();
    let torchrun = torchrun();
    let host = |node| format!("gputap run -- {torchrun} --nnodes 2 --node_rank {node} distributed.py ddp");
    assert_ranks(&scratch, &together([0, 1].map(|node| OLDEST.on_standin(&scratch, &host(node)))), 2);
}

#[test]
#[ignore = "needs PyTorch and Lightning"]
fn lightnings_own_launcher() {
    check_launch(&NEWEST, "gputap run -- python with_lightning.py 2", 2);
}

#[test]
#[ignore = "needs PyTorch and Accelerate"]
fn accelerate_on_two_hosts_with_accumulation() {
    let scratch = Scratch::new();
    let place = format!("--main_process_ip 127.0.0.1 --main_process_port {} --same_network", free_port());
    let launch = format!("gputap run -- accelerate launch --multi_gpu --num_processes 2 --num_machines 2 {place}");
    let host = |machine| format!("{launch} --machine_rank {machine} distributed.py accelerate");
    assert_ranks(&scratch, &together([0, 1].map(|machine| NEWEST.on_standin(&scratch, &host(machine)))), 2);
}

#[test]
#[ignore = "needs PyTorch and Open MPI"]
fn open_mpi() {
    let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2";
    check_launch(&OLDEST, &format!("{mpirun} gputap run -- python distributed.py alone"), 2);
}

#[test]
#[ignore = "needs PyTorch and MPICH"]
fn mpich() {
    check_launch(&NEWEST, "mpiexec.hydra -n 2 gputap run -- python distributed.py alone", 2);
}

#[test]
#[ignore = "needs PyTorch and Slurm"]
fn slurm_with_a_task_for_each_rank_or_one_task_that_spawns_them() {
    let slurm = Slurm::start();
    for (tasks, job) in [(2, "alone"), (1, "spawn 2")] {
        let scratch = Scratch::new();
        let line = format!("{} -n {tasks} gputap run -- python distributed.py {job}", Slurm::srun().display());
        let output = Outcome::of(OLDEST.on_standin(&scratch, &line).envs(slurm.variables())).success().stdout;
        assert_ranks(&scratch, &output, 2);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_slurm_requeues_keeps_its_id_and_its_ranks_and_counts_its_attempts() {
    let (slurm, scratch) = (Slurm::start(), Scratch::new());
    let [srun, sbatch, scontrol] = ["srun", "sbatch", "scontrol"].map(|name| Slurm::srun().with_file_name(name));
    let (gputap, job) = (env!("CARGO_BIN_EXE_gputap"), crate::support::JOB.display());
    let script = format!(
        "#!/bin/sh\n{} {gputap} run -- {job} cuda kernel=k\ntouch ended${{SLURM_RESTART_COUNT:-0}}\n[ $SLURM_RESTART_COUNT ] || sleep 600",
        srun.display()
    );
    std::fs::write(scratch.path("batch"), script).unwrap();
    let ask =
        |program, words: &str| Outcome::of(scratch.command(program).envs(slurm.variables()).args(words.split(' ')));
    let id = ask(&sbatch, "--parsable --requeue -n 2 batch").success().stdout.trim().to_owned();
    eventually(|| scratch.path("ended0").exists().then_some(()));
    ask(&scontrol, &format!("requeue {id}")).success();
    // Slurm would else hold it back for two minutes.
    eventually(|| {
        ask(&scontrol, &format!("update JobId={id} StartTime=now"));
        scratch.path("ended1").exists().then_some(())
    });
    let processes = scratch.rows_with_origin::<Process>();
    let found = tally(processes.iter().map(|(origin, process)| (origin.job.as_str(), process.attempt, origin.rank)));
    assert_eq!(found, [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(attempt, rank)| ((id.as_str(), attempt, rank), 1)));
}

#[test]
#[ignore = "needs JAX and optax"]
fn jax_knows_its_process_index() {
    let scratch = Scratch::new();
    let address = format!("127.0.0.1:{}", free_port());
    let process = |rank| format!("gputap run -- python jax_with_ranges.py {address} {rank}");
    together([0, 1].map(|rank| NEWEST.command(&scratch, &process(rank))));
    assert_eq!([step_numbers(&scratch, 0), step_numbers(&scratch, 1)], [all_steps(), all_steps()]);
}

#[test]
#[ignore = "needs Python and NCCL"]
fn a_rank_from_the_first_communicator_holds_for_the_kernels_before_it() {
    let scratch = Scratch::new();
    let mut command = NEWEST.command(&scratch, "gputap run -- python joins_nccl.py 5");
    Outcome::of(command.env("NCCL_LIBRARY", nvidia("nccl/nvidia/nccl/lib/libnccl.so.2"))).success();
    assert_eq!(tally(scratch.rows_with_origin::<Kernel>().into_iter().map(|(origin, _)| origin.rank)), [(5, 2)]);
}
