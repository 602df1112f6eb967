"""The same prediction through Flower's quickest API: a server, and real client processes on loopback.

Run by speed.py in Flower's own environment. Prints the median milliseconds for each number of rows, as JSON.
"""

import json
import logging
import os
import socket
import subprocess
import sys

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

import flwr
import numpy as np
from common import closed_form, medians, ridge, rows, terms
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.server import fit_clients

SITES = 10
logging.getLogger("flwr").setLevel(logging.ERROR)


class Client(flwr.client.NumPyClient):
    def __init__(self, number):
        self.model = ridge(number)

    def fit(self, parameters, config):
        return [terms(self.model, parameters[0])], 1, {}


class Server(flwr.server.Server):
    def fit(self, num_rounds, timeout):
        self.client_manager().wait_for(SITES, 120)
        clients, times = list(self.client_manager().all().values()), {}

        def predict(x):
            asked = FitIns(ndarrays_to_parameters([x]), {})
            answers, _ = fit_clients([(client, asked) for client in clients], None, None, 0)
            precision, weighted = sum(parameters_to_ndarrays(answer.parameters)[0] for _, answer in answers)
            return weighted / precision

        for count, repeats in ((1, 200), (10_000, 30)):
            x = rows(count)
            np.testing.assert_allclose(predict(x), closed_form(map(ridge, range(SITES)), x), 1e-9)
            times |= medians({count: lambda x=x: predict(x)}, repeats)
        print(json.dumps(times))
        return flwr.server.History(), 0.0


if len(sys.argv) > 1:
    flwr.client.start_client(server_address=sys.argv[1], client=Client(int(sys.argv[2])).to_client(), max_retries=30)
else:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    children = [subprocess.Popen([sys.executable, __file__, address, str(number)]) for number in range(SITES)]
    try:
        flwr.server.start_server(
            server_address=address, server=Server(client_manager=flwr.server.SimpleClientManager())
        )
    finally:
        for child in children:
            child.kill()
