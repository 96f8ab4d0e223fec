#!/usr/bin/env bash
# Runs a command beside a real Slurm cluster of two nodes, each with two stand-in GPUs.
#
#     sudo slurm/test-cluster.sh bash
#
# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The cluster has
# a loopback network and process ids of its own, so nothing outside can reach it, and all of it
# ends with the command. Jobs in the partition "urgent" preempt those in "test", which Slurm then
# cancels, and those in "spare", which it requeues.
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi
if [ $$ -ne 1 ]; then
    exec unshare --net --uts --pid --mount-proc --kill-child "$BASH" "$0" "$@"
fi

PATH=$PATH:/usr/sbin
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with no second address, Slurm cannot resolve the first

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
chmod 755 "$dir"
mkdir -p "$dir/state" "$dir"/spool/n{1,2}
for node in n1 n2; do
    for gpu in 0 1; do
        mknod "$dir/$node-gpu$gpu" c 1 3
    done
    echo "NodeName=$node Name=gpu File=$dir/$node-gpu[0-1]" >>"$dir/gres.conf"
done

export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/controller.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
DefMemPerCPU=500
GresTypes=gpu
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=test Nodes=ALL Default=YES State=UP PriorityTier=1
PartitionName=spare Nodes=ALL State=UP PriorityTier=1 PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
END

mungekey --create --keyfile="$dir/munge.key"
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" \
    --pid-file="$dir/munge.pid" --log-file="$dir/munge.log" --seed-file="$dir/munge.seed"
slurmctld -c
for node in n1 n2; do
    # MPI names its shared memory after the job, so each node needs its own.
    unshare --mount sh -c "mount -t tmpfs tmpfs /dev/shm && slurmd -N $node"
done

for _ in {1..300}; do
    if [ "$(sinfo --noheader --partition=test --format='%t %D')" = "idle 2" ]; then
        "$@"
        exit
    fi
    sleep 0.1
done
tail "$dir"/*.log >&2
echo "$0: the nodes did not come up" >&2
exit 1
