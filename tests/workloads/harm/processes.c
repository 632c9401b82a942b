// Each case starts, changes or confines processes, and prints what it saw. Usage: processes CASE
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "cases.h"

static int status_of(pid_t child) {
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static void list_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder));)
        printf("%s ", entry->d_name);
    closedir(folder);
    fflush(stdout);
}

static void closed_descriptors(void) {
    list_descriptors();
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    int own = open("own", O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (int fd = own + 1; fd < 20; fd++)
        dup2(own, fd);
    pid_t child = fork();
    burn(160);
    if (child == 0)
        _exit(0);
    printf("status %d, written to its file: %ld\n", status_of(child), (long)lseek(own, 0, SEEK_END));
    list_descriptors();
}

static pid_t start_child(int way) {
    char *arguments[] = {"true", NULL};
    pid_t child = 0;
    if (way == 0 && (child = fork()) == 0) {
        burn(1);
        _exit(0);
    }
    if (way == 1 && (child = fork()) == 0)
        execvp("true", arguments);
    if (way == 2 && (child = vfork()) == 0) {
        sigset_t none;
        sigemptyset(&none);
        signal(SIGURG, SIG_IGN);
        sigprocmask(SIG_SETMASK, &none, NULL);
        execle("/bin/true", "true", NULL, (char *[]){NULL});
    }
    if (way == 3)
        posix_spawnp(&child, "true", NULL, NULL, arguments, environ);
    if (way == 4 && (child = (pid_t)RAW_SYSCALL(SYS_clone, SIGCHLD)) == 0) { // No fork handler runs.
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        _exit(0);
    }
    return child;
}

static void *start_children(void *failures) {
    for (int round = 0; round < 150; round++)
        *(int *)failures += status_of(start_child(round % 5)) != 0;
    burn(30);
    return NULL;
}

static void process_storm(void) {
    int failures[3] = {0};
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, start_children, &failures[index]);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
    printf("failures: %d\n", failures[0] + failures[1] + failures[2]);
}

static void *end_somehow(void *way) {
    for (volatile int count = 0; count < 30000; count++) {}
    if ((long)way % 3 == 1)
        pthread_exit(way);
    while ((long)way % 3 == 2)
        pause();
    return way;
}

static int count_lines(const char *path) {
    int count = 0;
    FILE *file = fopen(path, "r");
    for (int character; (character = fgetc(file)) != EOF;)
        count += character == '\n';
    fclose(file);
    return count;
}

// More threads in all than the library has room for at once.
static void thread_storm(void) {
    int wrong = 0, mappings = count_lines("/proc/self/maps");
    for (long way = 0; way < 5000; way++) {
        pthread_t thread;
        void *result;
        CHECK(pthread_create(&thread, NULL, end_somehow, (void *)way) == 0);
        if (way % 3 == 2)
            pthread_cancel(thread);
        pthread_join(thread, &result);
        wrong += result != (way % 3 == 2 ? PTHREAD_CANCELED : (void *)way);
    }
    printf("wrong results: %d, mappings leaked: %d\n", wrong, count_lines("/proc/self/maps") > mappings + 50);
}

static void *burn_and_exec(void *unused) {
    burn(160);
    execl("/nowhere", "nowhere", NULL);
    burn(160);
    execl("/proc/self/exe", "processes", "work", NULL);
    return unused;
}

static void exec_from_thread(void) {
    pthread_create(&(pthread_t){0}, NULL, burn_and_exec, NULL);
    for (;;)
        burn(1);
}

static void *burn_longer(void *unused) { return burn(150), unused; }

static void main_thread_leaves(void) {
    pthread_create(&(pthread_t){0}, NULL, burn_longer, NULL);
    pthread_exit(NULL);
}

static void shell_commands(void) {
    char line[64] = "";
    burn(160);
    printf("%d %d\n", system("echo \"it's $0\" '$1' $#; env | grep -c -e ^LD_PRELOAD -e ^PERFLAT_TIMER; exit 3"), !system(NULL));
    FILE *pipe = popen("echo 'a  b'; kill -TERM $$", "r");
    printf("%s", fgets(line, sizeof line, pipe));
    printf("%d\n", pclose(pipe));
}

static int can_pass(char *argument, int by_spawn) {
    char *arguments[] = {"true", argument, argument, NULL}, *no_variables[] = {NULL};
    pid_t child = 0;
    if (by_spawn && posix_spawn(&child, "/bin/true", NULL, NULL, arguments, no_variables) != 0)
        return 0;
    if (!by_spawn && (child = fork()) == 0)
        _exit(execve("/bin/true", arguments, no_variables));
    return status_of(child) == 0;
}

static void longest_arguments(void) {
    static char text[1 << 17];
    memset(text, 'x', sizeof text - 1);
    burn(160);
    CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){512 << 10, 512 << 10}) == 0); // Arguments get a quarter of it.
    for (int by_spawn = 0; by_spawn < 2; by_spawn++) {
        size_t length = 0;
        for (size_t step = sizeof text / 2; step; step /= 2)
            length += can_pass(text + sizeof text - 1 - length - step, by_spawn) ? step : 0;
        printf("longest: %zu\n", length);
    }
}

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void filter_that_kills(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(clock_gettime), ALLOW(write), ALLOW(exit_group), ALLOW(rt_sigprocmask), ALLOW(futex), ALLOW(madvise),
        ALLOW(exit), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    pthread_t other;
    sigset_t all;
    sigfillset(&all);
    puts("confining");
    pthread_create(&other, NULL, burn_longer, NULL);
    burn(160);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                  &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    burn(100);
    sigprocmask(SIG_BLOCK, &all, NULL);
    pthread_join(other, NULL);
}

static void strict_mode(void) {
    burn(160);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    for (volatile long count = 0; count < 200000000; count++) {}
    syscall(SYS_exit, write(1, "done\n", 5) != 5);
}

// The kernel refuses this to a process with a second thread.
static void new_namespaces(void) {
    burn(160);
    printf("unshare: %d\n", unshare(CLONE_NEWUSER | CLONE_NEWPID));
    pid_t child = fork();
    burn(160);
    if (child == 0)
        _exit(0);
    printf("status: %d\n", status_of(child));
}

static void work(void) {
    for (char **entry = environ; *entry; entry++)
        if (strstr(*entry, "LD_PRELOAD=") == *entry || strstr(*entry, "PERFLAT_TIMER=") == *entry)
            puts(*entry);
    pthread_t other;
    pthread_create(&other, NULL, burn_longer, NULL);
    burn(160);
    pthread_join(other, NULL);
}

MAIN(CASE(closed_descriptors), CASE(process_storm), CASE(thread_storm), CASE(exec_from_thread),
     CASE(main_thread_leaves), CASE(shell_commands), CASE(filter_that_kills), CASE(strict_mode), CASE(new_namespaces),
     CASE(longest_arguments), CASE(work))
