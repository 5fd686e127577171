# Control flow

bra uni? : label
brx idx uni? : u32, table @ 6.0 sm_30
call uni? : callee
ret uni?
exit|trap|brkpt
nanosleep u32 : A @ 6.3 sm_70
pmevent : const u32 0..15
pmevent mask : const u32 0..65535
setmaxnreg inc|dec sync aligned u32 : const A 24..256/8 @ 8.0 sm_90a $any_blackwell
griddepcontrol launch_dependents|wait @ 7.8 sm_90

# Barriers

let barrier = u32 0..15
let threads = u32 0..1024/32
bar|barrier cta? sync aligned? : $barrier, $threads?
bar|barrier cta? arrive aligned? : $barrier, $threads
bar|barrier cta? red popc aligned? u32 : out A, $barrier, $threads?, pred
bar|barrier cta? red and|or aligned? pred : out A, $barrier, $threads?, pred
never bar aligned
need barrier @ 6.0 sm_30
need bar|barrier cta @ 7.8
bar warp sync : b32 @ 6.0 sm_30
barrier cluster arrive release|relaxed? aligned?
barrier cluster wait acquire? aligned?
need barrier acquire|release|relaxed @ 8.0

# Fences

membar cta|gl|sys
membar proxy alias @ 7.5 sm_60
fence sc|acq_rel? $scope @ 6.0 sm_70
fence acquire|release $scope @ 8.6 sm_90
fence mbarrier_init release cluster @ 8.0 sm_90
fence acquire sync_restrict::shared::cluster cluster @ 8.6 sm_90
fence release sync_restrict::shared::cta cluster @ 8.6 sm_90
fence proxy alias @ 7.5 sm_70
fence proxy alias acquire|release sys @ 9.4 sm_90
fence proxy generic::fabric|fabric::generic|fabric::fabric alias acquire|release sys @ 9.3 sm_100
fence alias release sync_restrict::read sys @ 9.5 sm_90
fence proxy async global|shared::cta|shared::cluster? @ 8.0 sm_90
fence proxy tensormap::generic release $scope @ 8.3 sm_90
fence proxy tensormap::generic acquire $scope : [0], const u32 128..128 @ 8.3 sm_90
fence proxy async::generic acquire sync_restrict::shared::cluster cluster @ 8.6 sm_90
fence proxy async::generic release sync_restrict::shared::cta cluster @ 8.6 sm_90
fence proxy async::generic release sync_restrict::shared::cluster::read cta|cluster @ 9.4 sm_90

# Warps

shfl sync up|down|bfly|idx b32 : out paired A, A, A, A, b32 @ 6.0 sm_30
shfl up|down|bfly|idx b32 : out paired A, A, A, A @ 3.0 lockstep
vote sync all|any|uni pred : out A, pred, b32 @ 6.0 sm_30
vote sync ballot b32 : out A, pred, b32 @ 6.0 sm_30
vote all|any|uni pred : out A, pred @ lockstep
vote ballot b32 : out A, pred @ lockstep
match any sync b32|b64 : out b32, A, b32 @ 6.0 sm_70
match all sync b32|b64 : out sink paired b32, A, b32 @ 6.0 sm_70
activemask b32 : out A @ 6.2 sm_30
redux sync add|min|max $word : out A, A, b32 @ 7.0 sm_80
redux sync and|or|xor b32 : out A, A, b32 @ 7.0 sm_80
redux sync min|max abs? NaN? f32 : out A, A, b32 @ 8.6 sm_100f
elect sync : pair sink b32, b32 @ 8.0 sm_90

# Cluster launch control

clusterlaunchcontrol try_cancel async shared::cta? $complete multicast::cluster::all? b128 : [0], [0]
clusterlaunchcontrol query_cancel is_canceled pred b128 : out A, reg B
clusterlaunchcontrol query_cancel get_first_ctaid v4 b32 b128 : out A*vector, reg B
clusterlaunchcontrol query_cancel get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z b32 b128
    : out A, reg B
need clusterlaunchcontrol @ 8.6 sm_100
need clusterlaunchcontrol multicast::cluster::all @ $any_blackwell
