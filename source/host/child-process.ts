/**
The app sets this variable to `1` for the commands that it forks, which then report over IPC.
An IPC channel alone would not tell, since it may belong to some other program.
*/
export const childVariable = 'CKPTOP_CHILD';
