# Who makes which names in /dev/shm, and who removes them when all is well.
# A site adds its own under `families:` in the config; docs/configuration.md explains the keys.
# The first match wins. What matches nothing is a user's own data, in the family "other".
#
# A name is no proof, so built-in families have three more keys. They tell what must not be reaped:
#   private      The library gives group and others no access. A file that has any is data.
#   lookalike    Names that a person might choose. One is data unless it was mapped and its maker failed.
#   handed_over  Programs leave these for a later job. One waits unless its maker failed.
# A group `uid` in a pattern must be the file's owner.

- name: pytorch
  pattern: 'torch_(?P<pid>\d+)_\d+(?:_\d+)?'
  peers_remove: true # with file_system sharing, whoever drops the last reference
  helpers: [torch_shm_manager]
  reap: true
  private: true
  lookalike: 'torch_(?:\d+_\d{1,3}|\d{8,}_\d+)(?:_\d+)?' # a real one has a pid, then 32 random bits
  error: could not unlink the shared memory file

- name: nccl
  pattern: 'nccl-(?:shm-(?:send|recv)-[0-9a-f]+(?:-\d+){2,3}|[A-Za-z0-9]{6})'
  peers_remove: true # the peer rank, or the last rank to attach
  reap: true
  private: true
  lookalike: &word '(?:nccl-|plasma|nvidia_dali_)[A-Za-z][a-z]{2}[a-z0-9]{3}' # 3 in 100 random ones too
  error: NCCL WARN unlink shared memory failed

- name: cuda
  pattern: 'cuda\.shm\.[0-9a-f]+\.(?P<hexpid>[0-9a-f]+)\.[0-9a-f]+'
  reap: true
  private: true

- name: python_semaphore
  pattern: 'sem\.mp-[a-z0-9_]{8}'
  peers_remove: true # the resource tracker
  reap: true
  private: true
  error: "SemLock._rebuild: FileNotFoundError"

# joblib makes one as it is imported, which tells remedies.grow that it is loaded.
- name: loky
  pattern: 'sem\.(?:loky|joblib)-(?P<pid>\d+)-[a-z0-9_]{8}'
  peers_remove: true # loky's tracker
  reap: true
  private: true
  error: "SemLock._rebuild: FileNotFoundError"

# The temporary name behind every sem_open(). Never reaped: sem.mylock looks the same.
- name: glibc_semaphore
  pattern: 'sem\.[A-Za-z0-9]{6}'
  peers_remove: true

- name: python_shared_memory
  pattern: 'psm_[0-9a-f]{8}'
  peers_remove: true
  reap: true
  private: true
  lookalike: 'psm_(?:19|20)\d\d[0-3]\d[0-3]\d' # a date
  handed_over: true
  error: "FileNotFoundError: [Errno 2] No such file or directory"

- name: python_heap
  pattern: 'pym-(?P<pid>\d+)-[a-z0-9_]{8}'
  reap: true
  private: true

- name: joblib
  pattern: 'joblib_memmapping_folder_(?P<pid>\d+)_.*'
  directory: true
  nested: true # JOBLIB_TEMP_FOLDER may name a job's own directory
  peers_remove: true # loky's tracker, in mid-run
  reap: true
  error: "BrokenProcessPool: A task has failed to un-serialize"

- name: ray
  pattern: 'plasma[A-Za-z0-9]{6}'
  reap: true
  private: true
  lookalike: *word

- name: vllm
  pattern: 'vllm_offload_.+\.mmap|VLLM_OBJECT_STORAGE_SHM_BUFFER_[0-9a-f]{32}'
  reap: true

- name: sglang
  pattern: 'sgl_shm_\w+_(?P<pid>\d+)_[0-9a-f]{8}'
  peers_remove: true # the consuming rank
  reap: true

- name: sglang_server
  pattern: 'multi_tokenizer_args_(?P<pid>\d+)|sglang_loads_[\w.-]+_[0-9a-f]{8}\.shm'
  peers_remove: true # the resource tracker
  reap: true
  private: true

- name: deepspeed
  pattern: 'deepspeed_allreduce_buffer_\d+_[\w.:-]*_\d+' # a uid, an address, a port and a rank
  reap: true
  private: true

- name: dali
  pattern: 'nvidia_dali_[A-Za-z0-9]{6}'
  reap: true
  private: true
  lookalike: *word

- name: nvshmem
  pattern: 'mps_shm_\d+|sysmem_symm_heap'
  peers_remove: true # any rank, or the next job
  reap: true
  lookalike: 'mps_shm_\d+'

- name: rocm
  pattern: 'hip_(?P<pid>[1-9]\d*)_(?:0|[1-9]\d*)'
  peers_remove: true # the last process to use the event
  reap: true
  lookalike: '.*'

- name: triton
  pattern: 'triton_python_backend_shm_region_.+'
  reap: true

- name: open_mpi
  pattern: '(?:vader|sm)_segment\..+|open_mpi\.\d{4}|osc_(?:sm|rdma|ucx)\..+\.[0-9a-f]+\..+'
  helpers: &open_mpi_helpers [mpirun, mpiexec, orterun, orted, prterun, prted, slurmstepd]
  reap: true
  private: true

# With TMPDIR in /dev/shm. Version 4 adds a host and a uid, and 5 a pid. ompi.4.1.0 is someone's build.
- name: open_mpi_session
  pattern: 'ompi\.(?:(?!v?\d{1,2}\.)[\w-]+\.(?P<uid>0|[1-9]\d{2,})|(?P<pid>[1-9]\d+))'
  directory: true
  nested: true
  peers_remove: true # the last of the user's jobs to end
  helpers: *open_mpi_helpers
  reap: true
  lookalike: 'ompi\.(?:19|20)\d\d' # a year

- name: mpich
  pattern: 'mpich_(?:shm|vci)_[0-9a-f]+_\d+|mpich_shar_tmp[A-Za-z0-9]{6}'
  peers_remove: true # any rank
  reap: true

- name: global_arrays
  pattern: 'cmx(?:\d{10}(?P<pid>\d{10})[A-Za-z0-9]{6}|\d{8}[A-Za-z0-9]{7})'
  peers_remove: true # any rank
  reap: true

- name: mosaicml_streaming
  pattern: '\d{6}_(?:locals|barrier|next_epoch|cache_usage|shard_(?:states|access_times)|resume|epoch_(?:shape|data))'
  peers_remove: true # the next run, which clears a stale set
  reap: true
  private: true
  error: "FileNotFoundError: [Errno 2] No such file or directory"

- name: fast_dds
  pattern: 'fast(?:rtps|dds)_(?:[0-9a-f]{16}|port\d+)(?:_[es]l)?|sem\.fast(?:rtps|dds)_port\d+_mutex|fast_datasharing_[0-9a-f.]+_[0-9a-f.]+'
  peers_remove: true # a peer that finds it stale
  reap: true

- name: ucx
  pattern: 'ucx_shm_posix_[0-9a-f]+'
  reap: true

# The shm provider's pid:uid:number, and EFA's address. 12:30:45 is a time.
- name: libfabric
  pattern: '(?P<pid>[1-9]\d*):(?P<uid>0|[1-9]\d{2,})(?::\d+){1,2}|fe80::[0-9a-f:]+_[0-9a-f]{4}_[0-9a-f]{8}_[0-9a-f]{4,8}'
  reap: true
  private: true
  lookalike: '\d+:0:.*' # a 0 need not be root's uid

- name: intel_psm
  pattern: 'psm[23]_shm\..+'
  reap: true

- name: openmp
  pattern: '__KMP_REGISTERED_LIB_(?P<pid>\d+)(?:_\d+)?'
  reap: true

- name: iceoryx
  pattern: 'iceoryx_mgmt|iox1_\d+_[iu]_.+'
  peers_remove: true # its daemon, as it starts again

- name: lttng
  pattern: 'lttng-ust-wait-\d+(?:-\d+)?'
  peers_remove: true

- name: postgresql
  pattern: 'PostgreSQL\.\d+'
  peers_remove: true # the last backend, or the postmaster
  error: could not open shared memory segment
