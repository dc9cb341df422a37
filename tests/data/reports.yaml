# Short excerpts of error output from public reports, each with its address on github.com or its URL.
# Model-labelled. Signatures have since been fitted to them all, so they guard against regressions
# and measure nothing. docs/performance.md gives the score on reports that it had not seen.
- from: mittagessen/kraken/issues/699
  symptom: bus_error
  text: |
    DataLoader worker (pid 270071) is killed by signal:
    Bus error. It is possible that dataloader's workers are out of shared memory.
- from: NVIDIA-NeMo/RL/issues/1080
  symptom: name_missing
  text: "logging.cc:112: Unhandled exception: N3c105ErrorE. what(): could not unlink the shared memory file /torch_2171615_1725193646_40"
- from: bigbio/quantmsdiann/issues/92
  symptom: name_exists
  text: "boost::interprocess::intermodule_singleton initialization failed"
- from: ROCm/rccl/issues/2188
  symptom: ipc_denied
  text: "[2026-08-24 01:02:12] node [0] .../rccl/src/transport/p2p.cc:256 NCCL WARN hipIpcGetMemHandle failed : invalid argument"
- from: CGATOxford/CGATPipelines/issues/53
  symptom: ipc_limit
  text: |
    Shared memory error: 4, errno: Cannot allocate memory(12)
    EXITING because of FATAL ERROR: problems with shared memory: error from shmget() or shm_open().
- from: mhardcastle/ddf-pipeline/issues/150
  symptom: name_exists
  text: "OSError: [Errno 17] File exists: 'file:///dev/shm/ddf.71849/DeconvListIslands/int:30034:d/str:Island:a'"
- from: amphp/sync/issues/28
  symptom: ipc_limit
  text: "msg_get_queue(): Failed for key 0x00000000: No space left on device"
- from: gnudatalanguage/gdl/issues/1880
  symptom: ipc_limit
  text: "Server: mq_open (server): Too many open files"
- from: linux-test-project/ltp/issues/1163
  symptom: ipc_limit
  text: "mq_open01.c:253: TFAIL: NORMAL wrong return code: -1: EMFILE (24)"
- from: flashinfer-ai/flashinfer/issues/402
  symptom: not_shm
  text: "CUDA Error: too many resources requested for launch (701) /sgl-workspace/flashinfer/python/include/flashinfer/sampling.cuh: line 547 at function cudaLaunchKernel((void*)kernel, nblks, nthrs, args, smem_size, stream)"
- from: NVIDIA/cutlass/issues/3144
  symptom: not_shm
  text: "MoE grouped GEMM requires 102400 bytes shared memory but device supports 101376"
- from: Dao-AILab/flash-attention/issues/2750
  symptom: not_shm
  text: |
    Error: kernel '...FlashAttentionForwardSm80...' launch shared memory exceeds current GPU
    arch sm_89 allowed. Allocated: 131072 bytes. Max: 101376 bytes.
- from: open-mpi/ompi/issues/2737
  symptom: bus_error
  text: "Program terminated with signal 7, Bus error."
- from: NVIDIA/nccl/issues/525
  symptom: no_space
  text: |
    [3] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device
    [3] NCCL INFO include/shm.h:41 -> 2
    [3] include/shm.h:48 NCCL WARN Error while creating shared memory segment nccl-shm-recv-1462445a6f01cbfc-1-2-3 (size 9637888)
- from: kubernetes/kubernetes/issues/28272
  symptom: no_space
  text: 'Warning  Evicted  9m38s  kubelet, x_machine_x  Usage of EmptyDir volume "dshm" exceeds the limit "1Gi".'
- from: simgrid/simgrid/issues/375
  symptom: map_limit
  text: "./src/smpi/internals/smpi_shared.cpp:242: [root/CRITICAL] Could not map folded virtual memory (Cannot allocate memory). Do you perhaps need to increase the size of the mapped file using --cfg=smpi/shared-malloc-blocksize:newvalue (default 1048576) ? You can also try using the sysctl vm.max_map_count."
- from: mit-biomimetics/Cheetah-Software/issues/50
  symptom: name_missing
  text: |
    SharedMemoryObject::attach shm_open(development-simulator) failed: No such file or directory
    terminate called after throwing an instance of 'std::runtime_error'
    what(): Failed to create shared memory!
- from: hiyouga/EasyR1/issues/505
  symptom: not_shm
  text: |
    (WorkerDict pid=30332) [0] misc/shmutils.cc:93 NCCL WARN Call to open failed: No such file or directory
    (WorkerDict pid=30332)
    (WorkerDict pid=30332) [0] misc/shmutils.cc:129 NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-Ќ (size 0), error: No such file or directory (2)
- from: mlcommons/storage/issues/768
  symptom: name_missing
  text: |
    File "/usr/lib/python3.12/multiprocessing/shared_memory.py", line 243, in unlink
      _posixshmem.shm_unlink(self._name)
    FileNotFoundError: [Errno 2] No such file or directory: '/ckpt_452136_0_1783755003328000'
- from: radiasoft/devops/issues/132
  symptom: ipc_denied
  text: "Read -1, expected 10024, errno = 1"
- from: open-mpi/ompi/issues/4948
  symptom: ipc_denied
  text: "Read -1, expected <someNumber>, errno =1"
- from: apptainer/apptainer/issues/1227
  symptom: ipc_denied
  text: "cma_ep.c:84   process_vm_readv(pid=3549634 {0x24ed520,12480}-->{0x1bd42a0,12480}) returned -1: Operation not permitted"
- from: podman-container-tools/podman/issues/21810
  symptom: permission
  text: "podman[6985]: Error: failed to get new shm lock manager: failed to create 2048 locks in /libpod_rootless_lock_1001: permission denied"
- from: PaddlePaddle/Paddle/issues/34725
  symptom: bus_error
  text: "Unexpected BUS error encountered in DataLoader worker. This might be caused by insufficient shared memory (shm), please check whether use_shared_memory is set and storage space in /dev/shm is enough"
- from: ofiwg/libfabric/issues/4291
  symptom: unrecognised
  text: |
    libfabric:shm:core:ofi_check_ep_type():628<info> Unsupported endpoint type
    libfabric:core:core:fi_getinfo_():712<warn> fi_getinfo: provider shm returned -61 (No data available)
    libfabric:verbs:fabric:fi_ibv_create_ep():231<info> rdma_create_ep: No such file or directory(2)
- from: uxlfoundation/oneCCL/issues/106
  symptom: unrecognised
  text: "find_provider(2819)..........: OFI fi_getinfo() failed (ofi_init.c:2819:find_provider:No data available)"
- from: deepseek-ai/DeepEP/issues/157
  symptom: unrecognised
  text: |
    /nvshmem/src/host/mem/mem_heap.cpp:1509: non-zero status: 2 cuMemCreate failed
    /nvshmem/src/host/mem/mem_heap.cpp:1590: non-zero status: 7 allocate_physical_memory_to_heap failed
- from: openpmix/openpmix/issues/1605
  symptom: unrecognised
  text: |
    PMIX ERROR: ERROR in file dstore_segment.c at line 110
    PMIX ERROR: OUT-OF-RESOURCE in file gds_ds21_lock_pthread.c at line 176
- from: apptainer/singularity/issues/38
  symptom: unrecognised
  text: "Could not create lock at /var/run/yum.pid: [Errno 30] Read-only file system: '/var/run/yum.pid'"
- from: scanmem/scanmem/pull/459
  symptom: unrecognised
  text: |
    error: failed to attach to 1664605, Operation not permitted
    info: run scanmem as root, or check whether /proc/sys/kernel/yama/ptrace_scope allows it.

# A second batch, collected after the first had been fitted.
- from: floydhub/dl-docker/issues/21
  symptom: unrecognised
  text: "/usr/local/cuda/include/driver_functions.h(133): catastrophic error: error while writing generated C++ file: No space left on device"
- from: dmlc/xgboost/issues/5963
  symptom: no_space
  text: "include/shm.h:28 **NCCL WARN Call to posix_fallocate failed : No space left on device**"
- from: linux-test-project/ltp/issues/810
  symptom: name_exists
  text: "shmctl02.c:99: TBROK: shmget(1627390644, 2048, 600) failed: EEXIST (17)"
- from: MicrosoftDocs/WSL/issues/39
  symptom: ipc_limit
  text: |
    [-]  SYSTEM ERROR : shmget() failed
        Stop location : setup_shm(), afl-showmap.c:134
           OS message : Invalid argument
- from: microsoft/WSL/issues/3743
  symptom: permission
  text: "semctl(1, 2, IPC_STAT, segment_address) returns -1 (Permission Denied)"
- from: OpenRLHF/OpenRLHF/issues/957
  symptom: ipc_denied
  text: "RuntimeError: The kernel on this machine does not support the pidfd_open syscall needed to use IPC for CUDA tensors when expandable_segments:True is set."
- from: ROCm/rocBLAS/issues/1193
  symptom: not_shm
  text: "error: local memory limit exceeded (98304) in _Z17symm_scale_kernelILi128ELi8EPKfPfEviiT1_T2_lil"
- from: jax-ml/jax/issues/17320
  symptom: not_shm
  text: "jaxlib.xla_extension.XlaRuntimeError due to failed: Shared memory requested exceeds device resources"
- from: bmerry/clogs/issues/19
  symptom: not_shm
  text: "ptxas error   : Entry function 'scanExclusive' uses too much shared data (0x4010 bytes + 0x10 bytes system, 0x4000 max)"
- from: ratt-ru/CubiCal/issues/444
  symptom: permission
  text: "semaphore initilization: Permission denied"
- from: nwchemgit/nwchem/issues/163
  symptom: unrecognised
  text: "nwchem_openmpi: error while loading shared libraries: libscalapack.so.2: cannot open shared object file: No such file or directory"
- from: nwchemgit/nwchem/issues/194
  symptom: unrecognised
  text: |
    As of version 3.0.0, the "sm" BTL is no longer available in Open MPI.
    Efficient, high-speed same-node shared memory communication support in
    Open MPI is available in the "vader" BTL.
- from: blakeblackshear/frigate/issues/142
  symptom: bus_error
  text: "./run.sh: line 7:    18 Bus error               (core dumped) python3.7 -u detect_objects.py"
- from: blakeblackshear/frigate/issues/7739
  symptom: no_space
  text: "The current SHM size of 268.4MB is too small, recommend increasing it to at least 674.6999999999999MB."
- from: DaemonEngine/Daemon/issues/735
  symptom: no_space
  text: "Warn: SV_LocateGameData: Shared memory region too small"
- from: Project-OSRM/osrm-backend/issues/952
  symptom: ipc_limit
  text: |
    [info] allocating shared memory of 20933050 bytes
    [warn] caught exception: Invalid argument, code 21
  still_missed: true  # no line says that the allocation failed
- from: jorisvink/kore/issues/44
  symptom: name_exists
  text: "kore: kore_worker_init(): shmget() Invalid argument"
  still_missed: true  # a smaller segment had the key, and the errno is the same as for a limit
- from: brickbots/PiFinder/pull/548
  symptom: name_missing
  text: "FileNotFoundError: '//cedar_detect_image'"
- from: uwsampa/grappa/issues/173
  symptom: no_space
  text: "6: E0704 16:31:10.063758 21657 LocaleSharedMemory.cpp:88] Failed to create locale shared memory of size 42238781440"
- from: Jiefei-Wang/SharedObject/issues/8
  symptom: name_exists
  text: "An error has occured in allocating shared memory: File exists"
- from: supercollider/supercollider/issues/3127
  symptom: permission
  text: |
    16151 scsynth  RET   shm_unlink -1 errno 13 Permission denied
    16151 scsynth  RET   shm_open -1 errno 17 File exists
- from: ray-project/ray/issues/44091
  symptom: map_limit
  text: "(raylet) [2024-03-18 17:15:24,404 C 3394729 3394729] (raylet) shared_memory.cc:32: mmap failed"
- from: ray-project/ray/issues/46990
  symptom: not_shm
  text: |
    [2024-08-06 20:25:23,375 I 3460 27664] (raylet.exe) store.cc:513: Plasma store at capacity
    Check failed: *handle != nullptr CreateFileMapping() failed.
- from: open-mpi/ompi/issues/6518
  symptom: not_shm
  text: |
    1:   System call: unlink(2) /Users/user/tmp/ompi.host.295430126/pid.55646/1/vader_segment.host.7c930001.6
    1:   Error:       No such file or directory (errno 2)
- from: flux-framework/flux-core/issues/5203
  symptom: no_space
  text: "MPIDU_Init_shm_init(180): unable to allocate shared memory"
- from: open-mpi/ompi/issues/11065
  symptom: map_limit
  text: |
    A system call failed during shared memory initialization that should
    not have.  It is likely that your MPI job will now either abort or
    experience performance degradation.
      Local host:  bdb14e5fbe8744e596b1f80324cf916a
      System call: mmap(2)
      Error:       Bad address (errno 14)
  still_missed: true  # a bug on 32 bits, with an errno that says nothing of the cause
- from: open-mpi/ompi/issues/7393
  symptom: name_missing
  text: |
    System call: unlink(2) /dev/shm/osc_rdma.guppy01.fd690001.4
    Error:       No such file or directory (errno 2)
- from: RuijieZhu94/ObjectGS/issues/39
  symptom: not_shm
  text: "RuntimeError: Failed to set maximum shared memory size (requested 147456 bytes), try lowering tile_size."
- from: MooreThreads/torch_musa/issues/128
  symptom: not_shm
  text: "compile error: shared memory exceeds limit"
- from: getpaseo/paseo/issues/2640
  symptom: permission
  text: |
    Creating shared memory in /dev/shm/.org.chromium.Chromium.GwtP3V failed: No such process (3)
    Unable to access(W_OK|X_OK) /dev/shm: No such process (3)
    This is frequently caused by incorrect permissions on /dev/shm.  Try 'sudo chmod 1777 /dev/shm' to fix.
- from: SeleniumHQ/docker-selenium/issues/589
  symptom: no_space
  text: "session deleted because of page crash from unknown error: cannot determine loading status from tab crashed"
- from: ish-app/ish/issues/522
  symptom: permission
  text: "ImportError: This platform lacks a functioning sem_open implementation, therefore, the required synchronization primitives needed will not function, see issue 3770."
- from: SafirSDK/safir-sdk-core/issues/348
  symptom: not_shm
  text: "safir_control[224]: Ran out of shared memory while loading types and parameters. Please increase the shared memory size specified in typesystem.ini"
- from: hezhangsprinter/DCPDN/issues/12
  symptom: memory_limit
  text: "RuntimeError: DataLoader worker (pid 19597) is killed by signal: Killed."
- from: MhLiao/DB/issues/94
  symptom: unrecognised
  text: "RuntimeError: DataLoader worker (pid 25902) is killed by signal: Segmentation fault"
- from: PaddlePaddle/PaddleOCR/issues/9391
  symptom: bus_error
  text: "ERROR: Unexpected BUS error encountered in DataLoader worker. This might be caused by insufficient shared memory (shm), please check whether use_shared_memory is set and storage space in /dev/shm is enough"
- from: openucx/ucx/pull/11603
  symptom: ipc_denied
  text: "cuda_ipc_cache.c:284  UCX  ERROR cuIpcOpenMemHandle() failed: invalid device context"
- from: triton-inference-server/server/issues/6872
  symptom: ipc_denied
  text: "error: Unable to init infer data manager: failed to register CUDA shared memory region 'output_0': failed to open CUDA IPC handle: invalid argument"
- from: eclipse-iceoryx/iceoryx/issues/2035
  symptom: not_shm
  text: "< Win32API Error > mman.cpp:113 { CreateFileMapping } [ 183 ] ::: Cannot create a file when that file already exists."
- from: open-mpi/ompi/pull/3733
  symptom: map_limit
  text: "[rhc001:228262] mmap for HWLOC shmem region failed with error: Cannot allocate memory"
- from: neutrinolabs/xrdp/pull/2065
  symptom: sysv_removed
  text: "[20211130-10:51:00] [ERROR] Can't attach to shared memory id 32787 from id 32780 [Invalid argument]"
- from: ZoneMinder/zoneminder/pull/250
  symptom: sysv_removed
  text: "Can't get shared memory id '7a6d0001', 1: No such file or directory"
- from: misterion/ko-process/issues/3
  symptom: ipc_limit
  text: "Warning: shm_attach(): failed for key 0x61019b9c: Too many open files in /Users/Elfet/Sites/.../vendor/misterion/ko-process/src/Ko/SharedMemory.php on line 55"
- from: KDAB/GammaRay/issues/83
  symptom: ipc_limit
  text: 'Failed to obtain shared memory for probe settings: "QSharedMemory::handle: system-imposed size restrictions" - error code (QSharedMemory::SharedMemoryError): 2'
- from: priitj/whitedb/issues/49
  symptom: permission
  text: "wg memory error: cannot attach to shared memory (No permission)."
- from: dmf-mxl/mxl/pull/300
  symptom: no_space
  text: "[error] [flow.cpp:52] Failed to create flow : Shared memory segment does not meet the minimum size requirements.: Cannot allocate memory"
  still_missed: true  # the program gives ENOMEM for a full mount
- from: eclipse-iceoryx/iceoryx/issues/946
  symptom: bus_error
  text: "While setting the acquired shared memory to zero a fatal SIGBUS signal appeared caused by memset."
- from: eclipse-iceoryx/iceoryx/issues/2497
  symptom: name_missing
  text: |
    [Error]: Unable to create shared memory with the following properties [ name = iox1_0_i_management, open mode = OpenMode::OpenExisting ]
    [Error]: Shared Memory does not exist.
- from: eclipse-iceoryx/iceoryx/issues/314
  symptom: not_shm
  text: "[ Error ]: There is no shared memory available to allocate from! Terminating!"
  still_missed: true  # nothing says that the pool is its own
- from: eProsima/Fast-DDS/issues/1606
  symptom: name_missing
  text: "[RTPS_TRANSPORT_SHM Error] Failed to create segment fastrtps_b2468d3c0628a222: No such file or directory -> Function Segment"
- from: mxfold/mxfold2/issues/20
  symptom: unrecognised
  text: "RuntimeError: [enforce fail at alloc_cpu.cpp:75] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 132426121216 bytes. Error code 12 (Cannot allocate memory)"
- from: https://www.interserver.net/tips/kb/everything-about-linux-semaphore/
  symptom: ipc_limit
  text: "[crit] (28)No space left on device: mod_rewrite: Parent could not create Rewrite Lock file /usr/local/apache/logs/rewrite_lock Configuration Failed"
- from: autobase-tech/autobase/pull/1200
  symptom: name_missing
  text: 'FATAL: could not open shared memory segment "/PostgreSQL.3317458760": No such file or directory'
- from: 3dem/relion/issues/738
  symptom: sysv_removed
  text: "semop lock error"
- from: RotherOSS/otobo/issues/2407
  symptom: ipc_denied
  text: |
    -e: Use of uninitialized value in shmctl at /usr/local/www/otobo-rel-10_1_7/bin/psgi-bin/../../Kernel/System/Log.pm line 134.
     Message: Can't remove shm for log: Function not implemented
  still_missed: true  # the failed line does not say that it is SysV
- from: pgpool/pgpool2/issues/6
  symptom: ipc_limit
  text: |
    pid 51116: FATAL:  could not create shared memory for request size: 6144
    pid 51116: DETAIL:  shared memory creation failed with error "No error: 0"
  still_missed: true  # no errno, and nothing says that it is SysV
- from: ray-project/ray/issues/49173
  symptom: not_shm
  text: |
    ray.exceptions.OutOfDiskError: Local disk is full
    The object cannot be created because the local object store is full and the local disk's utilization is over capacity (95% by default).
- from: ray-project/ray/issues/15016
  symptom: not_shm
  text: "ray.exceptions.ObjectStoreFullError: Failed to put object 87c1a0582234fb65ffffffffffffffffffffffff0100000001000000 in object store because it is full."
- from: ercius/openNCEM/issues/39
  symptom: unrecognised
  text: |
    --> 234 self.fid.close()
    BufferError: cannot close exported pointers exist
- from: TheDeanLab/navigate/pull/1072
  symptom: fd_limit
  text: "You tried to simultaneously open more SharedNDArrays than are allowed by your system!"
  still_missed: true  # it names neither shared memory nor an errno
- from: lanl/MPI-Bash/issues/14
  symptom: unrecognised
  text: "[A-c7-023-14:mpi_rank_24][error_sighandler] Caught error: Segmentation fault (signal 11)"
- from: ofiwg/libfabric/issues/5465
  symptom: unrecognised
  text: |
    [4] libfabric:11572:shm:cntr:smr_cntr_open():42<info> cntr wait not yet supported
    [4] Abort(1091471) on node 4 (rank 4 in comm 0): Fatal error in PMPI_Init: Other MPI error, error stack:
    [4] MPIDI_OFI_mpi_init_hook(1057): OFI event counter create failed (ofi_init.c:1057:MPIDI_OFI_mpi_init_hook:Function not implemented)
- from: triton-inference-server/client/issues/710
  symptom: name_missing
  text: "tritonclient.utils.InferenceServerException: [StatusCode.INTERNAL] Unable to open shared memory region: '/output_simple'"
- from: docker/roadmap/issues/39
  symptom: no_space
  text: "com.docker.backend[2601]: [038:11:49:08.467][F] /dev/shm has only 3957 MB free space, out of 3957 MB required for VM RAM"
- from: dlandon/zoneminder.machine.learning/issues/106
  symptom: permission
  text: |
    umount: /dev/shm: must be superuser to unmount.
    mount: /dev/shm: permission denied.
- from: NVIDIA/warp/issues/1701
  symptom: not_shm
  text: "Warp UserWarning: Failed to configure kernel dynamic shared memory for this device, tried to configure big_tile_9e195088_cuda_kernel_forward kernel for 101120 bytes, but maximum available is 101376"
- from: NVIDIA/warp/issues/877
  symptom: not_shm
  text: "Invalid __shared__ write of size 16 bytes"
- from: rapidsai/cucim/issues/408
  symptom: not_shm
  text: "ptxas error   : Entry function 'correlate_s241_2d_ax0_nearest_Tdouble_Wdouble_Ddouble_patch16_halo16' uses too much shared data (0x18000 bytes, 0xc000 max)"
- from: kaiko-ai/eva/issues/610
  symptom: not_shm
  text: "RuntimeError: _share_filename_: only available on CPU"
- from: zylo117/Yet-Another-EfficientDet-Pytorch/issues/147
  symptom: no_space
  text: "RuntimeError: unable to write to file </torch_74396_2983595444>"
- from: pytorch/pytorch/issues/67864
  symptom: fd_limit
  text: "RuntimeError: unable to open shared memory object </torch_1556701_2897416291> in read-write mode"
- from: alexdobin/STAR/issues/841
  symptom: ipc_limit
  text: |
    Shared memory error: 4, errno: Invalid argument(22)
    EXITING because of FATAL ERROR: problems with shared memory: error from shmget() or shm_open().
- from: alexdobin/STAR/issues/1853
  symptom: unrecognised
  text: |
    Shared memory is not used for genomes. Allocated a private copy of the genome.
    Genome file size: 1015808 bytes; state: good=1 eof=0 fail=0 bad=0
- from: deepseek-ai/DeepEP/issues/223
  symptom: unrecognised
  text: |
    /sgl-workspace/nvshmem/src/host/topo/topo.cpp:477: non-zero status: -6 allgather of ipc handles failed
    /sgl-workspace/nvshmem/src/host/init/init.cu:nvshmemi_check_state_and_init:1080: nvshmem initialization failed, exiting
- from: misterion/ko-process/issues/29
  symptom: ipc_limit
  text: "Unable to create the semaphore (0)"
- from: visnkmr/backgroundappslist/issues/1211
  symptom: not_shm
  text: "android.database.sqlite.SQLiteDiskIOException: disk I/O error (code 4874 SQLITE_IOERR_SHMSIZE)"
- from: aeron-io/aeron/issues/1751
  symptom: no_space
  text: "(-12) insufficient storage space [aeron_driver_context_run_storage_checks, aeron_driver_context.c:1198] insufficient usable storage for new log of length=50335744 usable=0 in /dev/shm/aeron"
- from: aeron-io/aeron/issues/1530
  symptom: bus_error
  text: 'Exception in thread "archive-recorder" java.lang.InternalError: a fault occurred in a recent unsafe memory access operation in compiled Java code'
- from: je-santos/MPLBM-UT/issues/92
  symptom: memory_limit
  text: |
    =   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES
    =   PID 92248 RUNNING AT fzh-desktop
    =   EXIT CODE: 9
- from: iFargle/headscale-webui/issues/57
  symptom: bus_error
  text: "[2023-03-22 11:04:43 +0100] [1] [WARNING] Worker with pid 3 was terminated due to signal 7"
- from: NVIDIA/nccl-tests/issues/166
  symptom: no_space
  text: |
    ubuntu:9621:9691 [6] misc/shmutils.cc:71 NCCL WARN Error: failed to extend /dev/shm/nccl-fjwOOB to 5967876 bytes
    ubuntu:9621:9691 [6] misc/shmutils.cc:112 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-fjwOOB (size 5967872)
- from: NVIDIA/nccl/issues/328
  symptom: permission
  text: |
    node08:27106:27302 [0] include/shm.h:27 NCCL WARN Call to shm_open failed : Permission denied
    node08:27106:27302 [0] include/shm.h:48 NCCL WARN Error while creating shared memory segment nccl-shm-recv-b7948f403864987a-0-3-0 (size 4460544)
- from: NVIDIA/nccl/issues/1589
  symptom: name_missing
  text: "g148:14937:69361 [0] misc/shmutils.cc:129 NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-glnlGK (size 14156128), error: No such file or directory (2)"
- from: vllm-project/vllm/issues/18831
  symptom: not_shm
  text: "NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl- (size 192814336), error: No such file or directory (2)"
- from: llm-d/llm-d/issues/352
  symptom: nccl_system_error
  text: "ERROR 10-13 09:06:25 [v1/executor/multiproc_executor.py:597] RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"
- from: mosaicml/streaming/issues/767
  symptom: name_exists
  text: |
    File exists: '/000000_epoch_shape'
    /opt/conda/lib/python3.10/multiprocessing/resource_tracker.py:237: UserWarning: resource_tracker: '/000003_locals': [Errno 2] No such file or directory: '/000003_locals'
- from: gpustack/gpustack/issues/3241
  symptom: name_missing
  text: "global rank-1 Execute type:1, Exception:Get data from share memory error: [Errno 2] No such file or directory: '/psm_8c9d4828'"
- from: openucx/ucx/issues/8511
  symptom: ipc_denied
  text: |
    mm_sysv.c:56   UCX  ERROR   shmat(shmid=655360) failed: Invalid argument
    mm_ep.c:159  UCX  ERROR   mm ep failed to connect to remote FIFO id 0xa0000: Shared memory error
- from: open-mpi/ompi/issues/6084
  symptom: permission
  text: "sys.c:619  UCX  ERROR shmget(size=2097152 flags=0xfb0) for mm_recv_desc failed: Operation not permitted, please check shared memory limits by 'ipcs -l'"
  still_missed: true  # the message itself points to the limits
- from: openucx/ucx/issues/2078
  symptom: ipc_limit
  text: "sys.c:482  UCX  ERROR shmget failed: No space left on device. (size=1069056). The max number of shared memory segments in the system is = 4096."
- from: Project-OSRM/osrm-backend/issues/1724
  symptom: permission
  text: |
    terminate called after throwing an instance of 'boost::interprocess::interprocess_exception'
      what():  Permission denied
- from: vooon/ntpd_driver/issues/10
  symptom: permission
  text: "[FATAL] [1771674095.597136430] [shm_driver]: SHM(2) shmget(0x4e545032, 96, 666) fail: Permission denied"
- from: zabbix/zabbix-docker/issues/1534
  symptom: unrecognised
  text: "PHP Fatal error: Allowed memory size of 134217728 bytes exhausted (tried to allocate 16718272 bytes)"
- from: kakserpom/phpdaemon/issues/194
  symptom: ipc_limit
  text: "Warning: shmop_open(): unable to attach or create shared memory segment in /home/alex/NetBeansProjects/grabber/vendor/phpdaemon/PHPDaemon/Utils/ShmEntity.php:83"
- from: joblib/joblib/issues/812
  symptom: memory_limit
  text: "TerminatedWorkerError: A worker process managed by the executor was unexpectedly terminated. The exit codes of the workers are {SIGKILL(-9)}"
- from: ChenRocks/UNITER/issues/82
  symptom: bus_error
  text: "Non-existant physical address"
- from: jnwatson/py-lmdb/issues/228
  symptom: unrecognised
  text: "lmdb.Error: ./data_L/lmdb/Set5: Function not implemented"
- from: ROCm/rocm_smi_lib/issues/88
  symptom: name_exists
  text: "347: Failed to initialize RSMI device mutex after 5 seconds. Previous execution may not have shutdown cleanly. To fix problem, stop all rocm_smi programs, and then delete the rocm_smi* shared memory files in /dev/shm.: Success"
- from: ROCm/rocm-jax/issues/404
  symptom: not_shm
  text: "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 73728, available: 65536"
- from: ROCm/rocm-systems/pull/3700
  symptom: no_space
  text: "ucp_worker.c:1413 UCX  ERROR uct_iface_open(posix/memory) failed: Out of memory"
- from: StanfordLegion/legion/issues/1597
  symptom: unrecognised
  text: "[1 - 14bd921b4000]    0.022362 {4}{realm}: Unable to send shared memory information to node 0, skipping"
- from: mgoltzsche/podman-static/issues/4
  symptom: name_missing
  text: "failed to get new shm lock manager: failed to create 2048 locks in /libpod_lock: no such file or directory"
- from: osbuild/bootc-image-builder/issues/927
  symptom: name_exists
  text: "Error: failed to open 2048 locks in /libpod_lock: numerical result out of range"
  still_missed: true  # only Podman gives this errno for a segment of another size
- from: podman-container-tools/podman/issues/3843
  symptom: not_shm
  text: "Error: error allocating lock for new container: no space left on device"
- from: ggml-org/llama.cpp/issues/10037
  symptom: not_shm
  text: "vkCreateComputePipelines(): pCreateInfos[0].stage SPIR-V uses 33792 bytes of shared memory, which is more than maxComputeSharedMemorySize (32768)."
- from: ggml-org/llama.cpp/issues/24284
  symptom: not_shm
  text: "Shared memory size too small for matrix multiplication"
- from: mlc-ai/mlc-llm/issues/1841
  symptom: not_shm
  text: "Vulkan shader fused_fused_dequantize4_NT_matmul13_kernel uses 33280 bytes of shared memory, but target supports only 32768 bytes."
- from: Project-OSRM/osrm-backend/issues/893
  symptom: not_shm
  text: |
    [info] allocating shared memory of 21135360 bytes
    [warn] could not lock shared memory to RAM
- from: qTox/qTox/issues/2366
  symptom: ipc_limit
  text: "(qtox:1270): Gdk-WARNING **: shmget failed: error 28 (No space left on device)"
- from: DesktopECHO/Pi-Hole-for-WSL1/issues/40
  symptom: no_space
  text: "RAM shortage (/dev/shm) ahead: 92% used"
- from: LMCache/LMCache/issues/1337
  symptom: unrecognised
  text: "LMCache WARNING: Failed to allocate memory object, retrying... (nixl_connector_v3.py:567:lmcache.v1.storage_backend.connector.nixl_connector_v3)"
- from: msr-fiddle/pipedream/issues/28
  symptom: bus_error
  text: |
    ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
    RuntimeError: DataLoader worker (pid 325) is killed by signal: Bus error.
- from: pytorch/pytorch/issues/25691
  symptom: fd_limit
  text: |
    File "/miniconda/lib/python3.7/multiprocessing/reduction.py", line 194, in DupFd
    File "/miniconda/lib/python3.7/multiprocessing/resource_sharer.py", line 48, in __init__
    OSError: [Errno 24] Too many open files
- from: kuleshov-group/caduceus/issues/58
  symptom: fd_limit
  text: |
    File "/home1/jialh/tools/anaconda3/envs/mamba/envs/caduceus_env/lib/python3.8/site-packages/torch/utils/data/dataloader.py", line 1040, in __init__
      w.start()
      parent_r, child_w = os.pipe()
    OSError: [Errno 24] Too many open files
- from: SBU-BMI/wsinfer/pull/182
  symptom: fd_limit
  text: "RuntimeError: Too many open files. Communication with the workers is no longer possible."
- from: apptainer/singularity/issues/6518
  symptom: not_shm
  text: "cma_ep.c:88   process_vm_readv(pid=1723503 {0x14745e5ac800,61928}-->{0x150dba573e00,61928}) returned -1: Bad address"
- from: apptainer/apptainer/issues/1256
  symptom: ipc_denied
  text: |
    errno 1 pid 198523
    scatter_peak: /__SMPI_build_dir__________________________/ibmsrc/pami/ibm-pami/buildtools/pami_build_port/../pami/components/devices/shmem/shaddr/CMAShaddr.h:164: size_t PAMI::Device::Shmem::CMAShaddr::read_impl(PAMI::Memregion*, size_t, PAMI::Memregion*, size_t, size_t, bool*): Assertion `cbytes > 0' failed.
- from: docker-archive-public/docker.kitematic/issues/4048
  symptom: ipc_limit
  text: |
    SQL1084C  The database manager failed to allocate shared memory because an
    operating system kernel memory limit has been reached.  SQLSTATE=57019
- from: 0x1fff/docker-informix/issues/5
  symptom: ipc_limit
  text: "oninit: Fatal error in shared memory creation"
  still_missed: true  # no errno, and nothing says that it is SysV
- from: TechEmpower/FrameworkBenchmarks/issues/450
  symptom: ipc_limit
  text: |
    2013-08-23 13:00:27 UTC FATAL:  could not create shared memory segment: Invalid argument
    2013-08-23 13:00:27 UTC DETAIL:  Failed system call was shmget(key=5432001, size=61816832, 03600).
- from: FirebirdSQL/firebird/issues/7522
  symptom: name_exists
  text: "Shared memory area is probably already created by another engine instance in another Windows session, failed to create database"
- from: PyAr/pyarweb/issues/408
  symptom: permission
  text: '2017-12-01 18:05:07 ART [1033-1] FATAL:  could not open shared memory segment "/PostgreSQL.1804289383": Permission denied'
- from: OpenTenBase/OpenTenBase/issues/45
  symptom: not_shm
  text: |
    selecting dynamic shared memory implementation ... posix
    FATAL:  could not map anonymous shared memory: Cannot allocate memory
    HINT:  This error usually means that PostgreSQL's request for a shared memory segment exceeded available memory, swap space, or huge pages.
- from: gnif/LookingGlass/issues/81
  symptom: permission
  text: |
    [E]               main.c:643  | map_memory                     | Failed to open the shared memory file: /dev/shm/looking-glass
    [E]               main.c:860  | run                            | Failed to map memory
  still_missed: true  # no errno, and a missing name is the usual reason
- from: T-vK/MobilePassThrough/issues/16
  symptom: permission
  text: |
    77258811 [E]            ivshmem.c:172  | ivshmemOpenDev                 | Failed to open: /dev/shm/looking-glass
    77258826 [E]            ivshmem.c:173  | ivshmemOpenDev                 | Permission denied
- from: gnif/LookingGlass/issues/265
  symptom: map_limit
  text: "[E]               main.c:871  | map_memory                     | Failed to map the shared memory file: /dev/shm/looking-glass"
- from: QubesOS/qubes-issues/issues/5910
  symptom: ipc_denied
  text: |
    ErrorHandler: BadValue (integer parameter out of range for operation)
                     Major opcode: 130 (MIT-SHM)
                     Minor opcode: 3 (X_ShmPutImage)
- from: ansible/ansible/issues/74641
  symptom: permission
  text: '"errorMessage": "Unable to use multiprocessing, this is normally caused by lack of access to /dev/shm: [Errno 38] Function not implemented",'
- from: Data-Centric-AI-Community/fg-data-profiling/issues/117
  symptom: permission
  text: |
    sl = self._semlock = _multiprocessing.SemLock(kind, value, maxvalue)
    OSError: [Errno 38] Function not implemented
- from: meta-pytorch/attention-gym/issues/14
  symptom: not_shm
  text: "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131074, Hardware limit: 101376."
- from: tile-ai/TileOPs/issues/753
  symptom: not_shm
  text: "Error: Failed to set the allowed dynamic shared memory size to 458752"
- from: h2oai/h2o-llmstudio/issues/214
  symptom: unrecognised
  text: "RuntimeError: [enforce fail at inline_container.cc:471] . PytorchStreamWriter failed writing file data/228: file write failed"
- from: kijai/ComfyUI-Geowizard/issues/10
  symptom: unrecognised
  text: "[Errno 28] No space left on device: '~/.cache/huggingface/hub/models--lemonaddie--geowizard'"
- from: hiyouga/LlamaFactory/issues/5155
  symptom: unrecognised
  text: 'safetensors_rust.SafetensorError: Error while serializing: IoError(Os { code: 28, kind: StorageFull, message: "No space left on device" })'
- from: jdblischak/smk-simple-slurm/issues/29
  symptom: memory_limit
  text: "slurmstepd: error: Detected 1 oom_kill event in StepId=65138579.batch. Some of the step tasks have been OOM Killed."
- from: ronny-rentner/UltraDict/issues/7
  symptom: map_limit
  text: |
    sl = self._semlock = _multiprocessing.SemLock(
    OSError: [Errno 12] Cannot allocate memory
- from: ronny-rentner/UltraDict/issues/33
  symptom: name_exists
  text: "Exceptions.AlreadyExists: Cannot create memory 'app_dict' because it already exists"
  still_missed: true  # it names neither shared memory nor a known segment
- from: ronny-rentner/UltraDict/issues/37
  symptom: name_missing
  text: "Could not get memory 'psm_b3b595e8'"
- from: ronny-rentner/UltraDict/issues/9
  symptom: name_missing
  text: |
    _posixshmem.shm_unlink(self._name)
    FileNotFoundError: [Errno 2] No such file or directory: '/myname1'
- from: voilet/cmdb/issues/33
  symptom: not_shm
  text: "/python2.7/lib-dynload/future_builtins.so: failed to map segment from shared object"
- from: unbit/uwsgi/issues/2042
  symptom: ipc_limit
  text: |
    uwsgi_lock_ipcsem_init()/semget(): No space left on device [core/lock.c line 519]
    uwsgi_ipcsem_clear()/semctl(): Invalid argument [core/lock.c line 643]
- from: AFLplusplus/AFLplusplus/issues/1558
  symptom: ipc_denied
  text: |
    SYSTEM ERROR : shmget() failed , try running afl-system-config
    Stop location : afl_shm_init(), src/afl-sharedmem.c:284
    OS message : Function not implemented
- from: AFLplusplus/AFLplusplus/issues/2833
  symptom: ipc_limit
  text: "shmget failed for futex"
- from: Cisco-Talos/moflow/issues/13
  symptom: name_missing
  text: |
    Error getting shm
    Segmentation fault
  still_missed: true  # no errno, and to get may be to create or to attach
- from: GlobalArrays/ga/issues/160
  symptom: bus_error
  text: |
    =   RANK 0 PID 28219 RUNNING AT klondike
    =   KILLED BY SIGNAL: 7 (Bus error)
- from: SENSEI-insitu/SENSEI/issues/126
  symptom: not_shm
  text: |
    15: A system call failed during shared memory initialization that should
    15:   System call: unlink(2) /var/folders/24/8k48jl6d249_n_qfxwsl6xvm0000gn/T//ompi.Mac-1684965637365.501/pid.23631/1/vader_segment.Mac-1684965637365.501.55560001.1
    15:   Error:       No such file or directory (errno 2)
- from: audiohacking/LTX-Desktop-MPS/issues/13
  symptom: leak_warning
  text: "UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects to clean up at shutdown: {'/mp-fjl0z2pk'}"
- from: PaddlePaddle/Paddle3D/issues/326
  symptom: map_limit
  text: |
    core._array_to_share_memory_tensor(b)
    RuntimeError: (Unavailable) Memory map failed when create shared memory.
- from: gnudatalanguage/gdl/issues/1853
  symptom: name_exists
  text: "% SHMMAP: Existing file too short for desired mapping."
- from: ofiwg/libfabric/issues/7324
  symptom: not_shm
  text: |
    hostname.domain.edu:pid502724.hello_world: Unable to create send CQ of size 5080 on mlx5_0: Cannot allocate memory
    hostname.domain.edu:pid502724.hello_world: Unable to initialize verbs
- from: microsoft/pai/issues/1151
  symptom: memory_limit
  text: "Container [pid=188212,containerID=container_e04_1548839040935_6713_01_000002] is running beyond virtual memory limits. Current usage: 264.3 MB of 1 GB physical memory used; 2.8 GB of 2.1 GB virtual memory used. Killing container."
- from: paboyle/Grid/issues/438
  symptom: not_shm
  text: "ShmBufferMalloc exceeded shared heap size -- try increasing with --shm <MB> flag"
- from: davidsd/sdpb/issues/207
  symptom: not_shm
  text: |
    It appears as if there is not enough space for
    /tmp/openmpi-sessions-***@n131702_0/23041/1/0/shared_window_4.n131702
    (the shared-memory backing file).
    It is likely that your MPI job will now either abort or experience performance degradation.
- from: uwsampa/grappa/issues/148
  symptom: not_shm
  text: "E0227 19:52:38.147748 11703 LocaleSharedMemory.cpp:188] Allocation of 532480 bytes with alignment 4096 failed with 776080 free, 104857600 total."
- from: openucx/ucx/pull/7930
  symptom: not_shm
  text: "RDMA transports are disabled because max locked memory limit (64 kbytes) is too low. Please set max locked memory (ulimit -l) to 'unlimited'"
- from: mortie/swaylock-effects/pull/37
  symptom: permission
  text: "shm_open failed"
  still_missed: true  # no errno, and a missing name is the usual reason
- from: pytorch/pytorch/issues/112470
  symptom: map_limit
  text: "storage._share_fd_cpu_() in multiprocessing/reductions.py reports 'can not allocate memory (12)'"
- from: cupy/cupy/issues/2118
  symptom: not_shm
  text: |
    ----> 1 add_kernel((5,), (5,), (x1, x2, y, 25), shared_mem=98304)
    /home/leofang/test/cupy2/cupy/cuda/driver.pyx in cupy.cuda.driver.launchKernel()
    /home/leofang/test/cupy2/cupy/cuda/driver.pyx in cupy.cuda.driver.check_status()
    CUDADriverError: CUDA_ERROR_INVALID_VALUE: invalid argument
  still_missed: true  # only the calling line mentions shared memory
- from: ROCm/clr/issues/46
  symptom: ipc_denied
  text: "invalid device pointer Code 17 with hipIpcOpenMemHandle( , , hipIpcMemLazyEnablePeerAccess)"
- from: pytorch/pytorch/issues/180278
  symptom: not_shm
  text: |
    OutOfMemoryError: out of resource: triton_tem_fused_flex_attention_0
    Required: 139776  Hardware limit: 101376
    Reducing block sizes or num_stages may help.
- from: salu133445/musegan/issues/92
  symptom: name_exists
  text: |
    sa_array = sa.create(name, loaded['shape'], dtype)
    FileExistsError: [Errno 17] File exists: 'train_x_lpd_5_phr'
- from: pmodels/mpich/issues/7381
  symptom: unrecognised
  text: |
    internal_Win_allocate_shared_c(262): MPI_Win_allocate_shared_c(size=10, disp_unit=1, MPI_INFO_NULL, MPI_COMM_WORLD, baseptr=0x7ffc2d491a10, win=0x7f4b3f52f1d0) failed
    MPID_Win_allocate_shared(125)......:
    MPIDIG_mpi_win_allocate_shared(941): processes are not in the same shared memory domain
  still_missed: true  # the reason is two lines below the failed call
- from: Qihoo360/QConf/issues/66
  symptom: name_exists
  text: |
    [FATAL ERROR][qconf_agent.cc 155] - Failed to init share memory!
    [ERROR][qconf_shm.cc 491] - Failed to get next item in shmtbl; data type:
  still_missed: true  # no errno, and nothing says that an old segment had the key
- from: axboe/fio/issues/466
  symptom: ipc_limit
  text: "error: failed to setup shm segment"
  still_missed: true  # no errno, and nothing says that it is SysV
- from: iowarp/clio-core/issues/1062
  symptom: not_shm
  text: "posix_shm_mmap.h:94 ERROR shm_init shm_open failed: Resource temporarily unavailable"
  still_missed: true  # it ran on Windows, where the errno is stale
- from: apache/mxnet/issues/11872
  symptom: no_space
  text: |
    File "/usr/local/lib/python2.7/dist-packages/mxnet/gluon/data/dataloader.py", line 53, in rebuild_ndarray
    fd = multiprocessing.reduction.rebuild_handle(fd)
    File "/usr/lib/python2.7/multiprocessing/reduction.py", line 156, in rebuild_handle
    socket.error: [Errno 111] Connection refused
  still_missed: true  # a full mount killed the sender, which left no line
- from: ChenmienTan/RL2/issues/14
  symptom: ipc_denied
  text: |
    WARNING! you're calling cuIpcGetMemHandle in gpu-share instance!
    If you are using Pytorch DataLoader class with parameter num_workers > 0, plz set num_worker = 0 for work-around.
  still_missed: true  # a warning that states no failure
- from: RL-Align/RL-Kernel/pull/60
  symptom: ipc_denied
  text: "`torch.AcceleratorError: CUDA error: invalid resource handle` from `torch.storage._new_shared_cuda`"
- from: pytorch/pytorch/issues/179220
  symptom: ipc_denied
  text: "RuntimeError: pidfd_getfd: Bad file descriptor"
- from: DataDog/dd-trace-py/issues/7251
  symptom: permission
  text: "OSError: [Errno 38] Function not implemented"
- from: jrprice/Oclgrind/issues/162
  symptom: not_shm
  text: |
    Error:    CL_OUT_OF_RESOURCES
    total local memory size (41492) exceeds device maximum of 32768
- from: kokkos/kokkos/issues/1811
  symptom: not_shm
  text: "Kokkos::Impl::ParallelFor< Cuda > insufficient shared memory"
- from: aikitoria/open-gpu-kernel-modules/issues/38
  symptom: ipc_denied
  text: "definitley-not-a-banana:2274:2274 [0] allocator.cc:89 (ncclMemAlloc) NCCL WARN Cuda failure 205 'mapping of buffer object failed'"
- from: QwenLM/FlashQLA/issues/4
  symptom: not_shm
  text: |
    tvm.error.InternalError: Failed to set the allowed dynamic shared
    memory size to 196608 [192 KB]
- from: flyteorg/flyte/issues/2376
  symptom: memory_limit
  text: "[f8107735c673549d7acd-n0-0] terminated with exit code (137). Reason [Error]. Message: "
- from: dmaivel/sharedgl/issues/3
  symptom: permission
  text: "err: failed to open shared memory 'sharedgl_shared_memory'"
  still_missed: true  # no errno, and a missing name is the usual reason
- from: StanfordLegion/realm/issues/339
  symptom: not_shm
  text: "*** WARNING (proc 1): Unexpected error 12 (Cannot allocate memory) from fi_mr_regattr() when binding segment [0x602000000, 0xecc000000) to EP 2"
- from: amazon-science/mm-cot/issues/25
  symptom: memory_limit
  text: |
    [1]    75076 killed     python main.py --model allenai/unifiedqa-t5-base --user_msg rationale  detr
    resource_tracker.py:216: UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects to clean up at shutdown
- from: ptitSeb/box64/issues/1429
  symptom: ipc_denied
  text: "shm_semaphores_init: semctl init error: Invalid argument - trying again return 0x48 5"
  still_missed: true  # a sandbox with no SysV gave the errno of a removal
- from: eProsima/Fast-DDS/issues/5737
  symptom: name_missing
  text: "[RTPS_TRANSPORT_SHM Error] Failed init_port fastrtps_port7425: open_and_lock_file failed -> Function open_port_internal"
  still_missed: true  # no errno, and another user is the usual reason
- from: kartoza/docker-postgis/issues/254
  symptom: not_shm
  text: "Could not map anonymous shared memory: Cannot allocate memory"
- from: kitzeslab/opensoundscape/issues/726
  symptom: fd_limit
  text: |
    raise RuntimeError('Pin memory thread exited unexpectedly')
    RuntimeError: Pin memory thread exited unexpectedly
- from: osvenskan/posix_ipc/issues/42
  symptom: ipc_limit
  text: |
    mq = posix_ipc.MessageQueue(name, posix_ipc.O_CREX)
    OSError: This process already has the maximum number of files open
- from: sirupsen/sysvmq/issues/7
  symptom: ipc_limit
  text: "Invalid argument - Failed sending message to queue (Errno::EINVAL)"
- from: facebookresearch/maskrcnn-benchmark/issues/158
  symptom: fd_limit
  text: |2
      File "/usr/lib/python3.6/multiprocessing/reduction.py", line 176, in send_handle
        with socket.fromfd(conn.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as s:
      File "/usr/lib/python3.6/socket.py", line 460, in fromfd
        nfd = dup(fd)
    OSError: [Errno 24] Too many open files
- from: open-mpi/ompi/issues/5008
  symptom: name_exists
  text: |
    catalyst285: Unable to allocate shared memory for intra-node messaging.
    catalyst285: Delete stale shared memory files in /dev/shm
  still_missed: true  # two job steps chose one name, and PSM says this of any failure
- from: joblib/joblib/issues/1243
  symptom: name_missing
  text: |2
      File "/Ziwei/Anaconda3/envs/test/lib/python3.8/site-packages/joblib/externals/loky/backend/resource_tracker.py", line 287, in main
        registry[rtype][name] -= 1
    KeyError: '/dev/shm/joblib_memmapping_folder_209071_be605cbda8d24cb8b58e4fb0ede88ff8_3ba79016e9c241a89ea0945d721da241/209071-46914447630592-263c9f9c020242a3a28439d132a26543.pkl'
- from: verl-project/verl/issues/4921
  symptom: unrecognised
  text: "The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR Worker exit detail: Worker unexpectedly exits with a connection error code 2. End of file. Some common causes include: (1) the process was killed by the OOM killer due to high memory usage, (2) ray stop --force was called, or (3) the worker crashed unexpectedly due to SIGSEGV or another unexpected error."
- from: coreos/bugs/issues/2427
  symptom: unrecognised
  text: "/run/torcx/bin/docker: Error response from daemon: mounting shm tmpfs: no space left on device."
- from: hkust-nlp/simpleRL-reason/issues/25
  symptom: unrecognised
  text: "Worker unexpectedly exits with a connection error code 2. End of file. There are some potential root causes. (1) The process is killed by SIGKILL by OOM killer due to high memory usage. (2) ray stop --force is called. (3) The worker is crashed unexpectedly due to SIGSEGV or other unexpected errors."
