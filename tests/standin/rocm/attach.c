// A stand-in for librocprofiler-sdk-rocattach. Like the real one, it passes on only the variables that start with ROCP.
// It asks the job's attach thread over a socket, where the real one uses ptrace.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

extern char** environ;
static int job;

int rocattach_attach(int pid) {
  struct sockaddr_un address = {AF_UNIX};
  sprintf(address.sun_path + 1, "standin-rocm/%d", pid);
  if (connect(job = socket(AF_UNIX, SOCK_SEQPACKET, 0), (void*)&address, sizeof address)) return 1;
  setenv("ROCP_TOOL_LIBRARIES", getenv("ROCPROF_ATTACH_TOOL_LIBRARY"), 1);
  for (char** variable = environ; *variable; variable++)
    if (!strncmp(*variable, "ROCP", 4)) send(job, *variable, strlen(*variable) + 1, 0);
  return send(job, "", 1, 0) != 1 || recv(job, &(char){0}, 1, 0) != 1;
}

int rocattach_detach(int pid) { return shutdown(job, SHUT_WR) || recv(job, &(char){0}, 1, 0); }
