// armnn FILE [wait]: stands in for an Arm NN runtime. It sends the file as it is, and prints in hex what it is answered.
// With `wait` it says so once the file is sent, and stays connected until a line comes on its input.
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int count, char** arguments) {
  struct sockaddr_un address = {AF_UNIX, "\0gatord_namespace"};
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  FILE* file = fopen(arguments[1], "r");
  if (!file || connect(server, (void*)&address, sizeof address)) return 1;
  unsigned char bytes[4096];
  for (long length; (length = fread(bytes, 1, sizeof bytes, file));)
    if (write(server, bytes, length) != length) return 1;
  if (count > 2) dprintf(1, "sent\n"), getchar();
  shutdown(server, SHUT_WR);
  while (read(server, bytes, 1) == 1) printf("%02x", *bytes);
  puts("");
}
