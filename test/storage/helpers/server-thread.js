// The test's server and proxy have a thread of their own, since the code under test blocks while it waits for them.
import {once} from 'node:events';
import {parentPort, workerData} from 'node:worker_threads';
import {createMemoryS3} from './memory-s3.js';
import {createProxy} from './proxy.js';

async function listen(server) {
	await once(server.listen(0, '127.0.0.1'), 'listening');
	return server.address().port;
}

const serverPort = workerData.serverPort ?? await listen(createMemoryS3(workerData));
const proxy = createProxy(serverPort, workerData);

// Each message sets the faults, and is answered with the log since the message before.
parentPort.on('message', faults => {
	proxy.faults = faults;
	parentPort.postMessage(proxy.log.splice(0));
});
parentPort.postMessage({serverPort, proxyPort: await listen(proxy.server)});
