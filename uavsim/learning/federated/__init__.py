"""Labelled data sets, their partition among clients, and FedAvg. Only `fedavg` needs torch."""
