<!-- A database on three nodes, with an address that follows the promoted copy. node1 has just been put in standby. -->
<cib validate-with="pacemaker-3.7" admin_epoch="0" epoch="12" num_updates="0" have-quorum="1" dc-uuid="1">
  <configuration>
    <crm_config>
      <cluster_property_set id="cib-bootstrap-options">
        <nvpair id="no-fencing" name="stonith-enabled" value="false"/>
      </cluster_property_set>
    </crm_config>
    <nodes>
      <node id="1" uname="node1">
        <instance_attributes id="node1-attributes">
          <nvpair id="node1-standby" name="standby" value="on"/>
        </instance_attributes>
      </node>
      <node id="2" uname="node2"/>
      <node id="3" uname="node3"/>
    </nodes>
    <resources>
      <clone id="db-clone">
        <meta_attributes id="db-meta">
          <nvpair id="db-promotable" name="promotable" value="true"/>
        </meta_attributes>
        <primitive id="db" class="ocf" provider="pacemaker" type="Stateful"/>
      </clone>
      <primitive id="address" class="ocf" provider="pacemaker" type="Dummy"/>
    </resources>
    <constraints>
      <rsc_colocation id="address-with-db" rsc="address" with-rsc="db-clone" with-rsc-role="Promoted" score="INFINITY"/>
      <rsc_order id="db-then-address" first="db-clone" first-action="promote" then="address" then-action="start"/>
    </constraints>
  </configuration>
  <status>
    <node_state id="1" uname="node1" in_ccm="true" crmd="online" join="member" expected="member">
      <transient_attributes id="1">
        <instance_attributes id="status-1">
          <nvpair id="status-1-master-db" name="master-db" value="100"/>
        </instance_attributes>
      </transient_attributes>
      <lrm id="1">
        <lrm_resources>
          <lrm_resource id="db" class="ocf" provider="pacemaker" type="Stateful">
            <lrm_rsc_op id="db_last_0" operation="promote" interval="0" call-id="3" rc-code="0" op-status="0"
                        transition-key="3:1:0:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
          <lrm_resource id="address" class="ocf" provider="pacemaker" type="Dummy">
            <lrm_rsc_op id="address_last_0" operation="start" interval="0" call-id="4" rc-code="0" op-status="0"
                        transition-key="4:1:0:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
        </lrm_resources>
      </lrm>
    </node_state>
    <node_state id="2" uname="node2" in_ccm="true" crmd="online" join="member" expected="member">
      <transient_attributes id="2">
        <instance_attributes id="status-2">
          <nvpair id="status-2-master-db" name="master-db" value="10"/>
        </instance_attributes>
      </transient_attributes>
      <lrm id="2">
        <lrm_resources>
          <lrm_resource id="db" class="ocf" provider="pacemaker" type="Stateful">
            <lrm_rsc_op id="db_last_0" operation="start" interval="0" call-id="3" rc-code="0" op-status="0"
                        transition-key="3:1:0:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
          <lrm_resource id="address" class="ocf" provider="pacemaker" type="Dummy">
            <lrm_rsc_op id="address_last_0" operation="monitor" interval="0" call-id="4" rc-code="7" op-status="0"
                        transition-key="4:1:7:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
        </lrm_resources>
      </lrm>
    </node_state>
    <node_state id="3" uname="node3" in_ccm="true" crmd="online" join="member" expected="member">
      <transient_attributes id="3">
        <instance_attributes id="status-3">
          <nvpair id="status-3-master-db" name="master-db" value="50"/>
        </instance_attributes>
      </transient_attributes>
      <lrm id="3">
        <lrm_resources>
          <lrm_resource id="db" class="ocf" provider="pacemaker" type="Stateful">
            <lrm_rsc_op id="db_last_0" operation="start" interval="0" call-id="3" rc-code="0" op-status="0"
                        transition-key="3:1:0:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
          <lrm_resource id="address" class="ocf" provider="pacemaker" type="Dummy">
            <lrm_rsc_op id="address_last_0" operation="monitor" interval="0" call-id="4" rc-code="7" op-status="0"
                        transition-key="4:1:7:7f3c1a52-0d4e-4b69-9a41-3f2f6c1d8e10" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
          </lrm_resource>
        </lrm_resources>
      </lrm>
    </node_state>
  </status>
</cib>
