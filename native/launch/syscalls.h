/*
 * The container's allowlist. Left out on purpose: mounts and namespaces, modules, kexec, reboot, clocks, swap, quotas,
 * keyrings, bpf, perf, io_uring, userfaultfd, fanotify, file handles, the kernel log, port I/O and NUMA page moves.
 * clone, socket, ioctl and personality are allowed by argument, in seccomp.c.
 */
#define S(name) SYS_##name,
/* Files */
S(read) S(write) S(readv) S(writev) S(pread64) S(pwrite64) S(preadv) S(pwritev) S(preadv2) S(pwritev2) S(openat)
S(openat2) S(close) S(close_range) S(lseek) S(fstat) S(newfstatat) S(statx) S(statfs) S(fstatfs) S(faccessat)
S(faccessat2) S(getdents64) S(getcwd) S(chdir) S(fchdir) S(mkdirat) S(mknodat) S(unlinkat) S(renameat) S(renameat2)
S(linkat) S(symlinkat) S(readlinkat) S(fchmod) S(fchmodat) S(fchown) S(fchownat) S(umask) S(utimensat) S(truncate)
S(ftruncate) S(fallocate) S(fadvise64) S(readahead) S(flock) S(fcntl) S(dup) S(dup3) S(pipe2) S(fsync) S(fdatasync)
S(sync) S(syncfs) S(sync_file_range) S(sendfile) S(splice) S(tee) S(copy_file_range) S(memfd_create)
S(getxattr) S(lgetxattr) S(fgetxattr) S(setxattr) S(lsetxattr) S(fsetxattr) S(listxattr) S(llistxattr) S(flistxattr)
S(removexattr) S(lremovexattr) S(fremovexattr) S(inotify_init1) S(inotify_add_watch) S(inotify_rm_watch)
S(io_setup) S(io_destroy) S(io_submit) S(io_cancel) S(io_getevents) S(io_pgetevents)
/* Memory */
S(brk) S(mmap) S(munmap) S(mremap) S(mprotect) S(madvise) S(msync) S(mincore) S(mlock) S(mlock2) S(munlock) S(mlockall)
S(munlockall) S(membarrier) S(pkey_alloc) S(pkey_free) S(pkey_mprotect) S(get_mempolicy)
/* Processes. Tracing reaches only the sandbox's own, and debuggers and sanitizers need it. */
S(execve) S(execveat) S(exit) S(exit_group) S(wait4) S(waitid) S(getpid) S(getppid) S(gettid) S(getpgid) S(setpgid)
S(getsid) S(setsid) S(set_tid_address) S(set_robust_list) S(get_robust_list) S(rseq) S(futex) S(prctl) S(seccomp)
S(landlock_create_ruleset) S(landlock_add_rule) S(landlock_restrict_self) S(ptrace) S(process_vm_readv)
S(process_vm_writev) S(pidfd_open) S(pidfd_send_signal) S(getrlimit) S(setrlimit) S(prlimit64) S(getrusage)
S(getpriority) S(setpriority) S(ioprio_get) S(ioprio_set) S(sched_yield) S(sched_getaffinity) S(sched_setaffinity)
S(sched_getparam) S(sched_setparam) S(sched_getscheduler) S(sched_setscheduler) S(sched_getattr) S(sched_setattr)
S(sched_get_priority_max) S(sched_get_priority_min) S(sched_rr_get_interval) S(getcpu)
/* Identity */
S(getuid) S(geteuid) S(getgid) S(getegid) S(getresuid) S(getresgid) S(getgroups) S(setuid) S(setgid) S(setreuid)
S(setregid) S(setresuid) S(setresgid) S(setfsuid) S(setfsgid) S(setgroups) S(capget) S(capset) S(uname) S(sysinfo)
S(getrandom)
/* Signals, waiting and time */
S(kill) S(tkill) S(tgkill) S(rt_sigaction) S(rt_sigprocmask) S(rt_sigreturn) S(rt_sigpending) S(rt_sigsuspend)
S(rt_sigtimedwait) S(rt_sigqueueinfo) S(rt_tgsigqueueinfo) S(sigaltstack) S(signalfd4) S(restart_syscall) S(ppoll)
S(pselect6) S(epoll_create1) S(epoll_ctl) S(epoll_pwait) S(epoll_pwait2) S(eventfd2) S(nanosleep) S(clock_nanosleep)
S(clock_gettime) S(clock_getres) S(gettimeofday) S(times) S(getitimer) S(setitimer) S(timer_create) S(timer_delete)
S(timer_settime) S(timer_gettime) S(timer_getoverrun) S(timerfd_create) S(timerfd_settime) S(timerfd_gettime)
/* Sockets and IPC */
S(bind) S(listen) S(accept) S(accept4) S(connect) S(shutdown) S(getsockname) S(getpeername) S(getsockopt) S(setsockopt)
S(sendto) S(recvfrom) S(sendmsg) S(recvmsg) S(sendmmsg) S(recvmmsg) S(shmget) S(shmat) S(shmdt) S(shmctl) S(semget)
S(semop) S(semtimedop) S(semctl) S(msgget) S(msgsnd) S(msgrcv) S(msgctl) S(mq_open) S(mq_unlink) S(mq_timedsend)
S(mq_timedreceive) S(mq_notify) S(mq_getsetattr)
#ifdef __x86_64__
S(open) S(creat) S(stat) S(lstat) S(access) S(getdents) S(mkdir) S(rmdir) S(mknod) S(unlink) S(rename) S(link)
S(symlink) S(readlink) S(chmod) S(chown) S(lchown) S(utime) S(utimes) S(futimesat) S(dup2) S(pipe) S(poll) S(select)
S(epoll_create) S(epoll_wait) S(eventfd) S(signalfd) S(inotify_init) S(fork) S(vfork) S(getpgrp) S(pause) S(alarm)
S(time) S(arch_prctl)
#endif
#undef S
